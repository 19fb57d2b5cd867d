"""Reading images. Every size and box in the project refers to the upright image read here."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps, ImageSequence
lazy import imagecodecs
lazy import pillow_heif

from ..utils.errors import UserError, reading
from .depth import has_deep_colour, is_deep, to_8_bits
from .video import VIDEO_SUFFIXES

_HEIF_SUFFIXES = (".heic", ".heif", ".hif")
IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif", ".ppm", ".pgm",
    *_HEIF_SUFFIXES,
)  # fmt: skip
# What a user could expect to be read, and must be told is not.
UNREAD_MEDIA = {
    **dict.fromkeys(VIDEO_SUFFIXES, "a video as an image"),
    **dict.fromkeys((".cr2", ".cr3", ".nef", ".arw", ".dng", ".raf", ".orf", ".rw2"), "a raw photo"),
    **dict.fromkeys((".dcm", ".dicom", ".nii", ".fits", ".exr", ".jp2", ".jxl", ".psd", ".svs"), "this format"),
}
MAX_PIXELS = 170_000_000
MAX_IMAGE_BYTES = 2**30
_DECODERS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "PPM")  # Not EPS, which runs a program.

type ImageSource = str | os.PathLike[str] | bytes | Image.Image | np.ndarray | torch.Tensor


def is_image_source(source: object) -> bool:
    return isinstance(source, str | os.PathLike | bytes | Image.Image | np.ndarray | torch.Tensor)


@cache
def _decoders() -> tuple[str, ...]:
    with suppress(ImportError):
        pillow_heif.register_heif_opener()
        return (*_DECODERS, "HEIF")
    return _DECODERS


def _has_several_pictures(image: Image.Image) -> bool:
    """A phone's JPEG or HEIC may carry a depth map, and a TIFF smaller copies of itself. Those do not count."""
    if image.format in ("MPO", "HEIF") or not getattr(image, "is_animated", False):
        return False
    if image.format != "TIFF":
        return True
    sizes = [page.size for page in ImageSequence.Iterator(image)]
    image.seek(0)
    return any(width >= sizes[0][0] for width, _ in sizes[1:])


@contextmanager
def _naming_bytes() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError("These bytes cannot be read as an image file.") from error


@contextmanager
def _opened(source: Path | bytes) -> Iterator[Image.Image]:
    is_file = isinstance(source, Path)
    name, suffix = (source, source.suffix.lower()) if isinstance(source, Path) else ("The image", "")
    with reading(Path(name), "an image", MAX_IMAGE_BYTES) if is_file else _naming_bytes():
        if suffix in UNREAD_MEDIA:
            raise UserError(f"{name}: weak-d2 does not read {UNREAD_MEDIA[suffix]}. Save its pictures as PNG or JPEG.")
        if suffix in _HEIF_SUFFIXES and "HEIF" not in _decoders():
            raise UserError(f"{name}: HEIC needs a plugin. Run `pip install pillow-heif`.")
        with Image.open(source if isinstance(source, Path) else io.BytesIO(source), formats=_decoders()) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UserError(f"{name}: {image.width} x {image.height} is over the limit of {MAX_PIXELS:,} pixels.")
            if _has_several_pictures(image):
                raise UserError(f"{name} holds several pages or frames. Save each as an image of its own.")
            yield image


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _upright_size(image: Image.Image) -> tuple[int, int]:
    # Pillow turns TIFFs itself, and reports their upright size.
    sideways = image.format != "TIFF" and _orientation(image) in (5, 6, 7, 8)
    return (image.height, image.width) if sideways else image.size


def image_size(path: Path) -> tuple[int, int]:
    """The upright width and height, mostly without decoding."""
    with _opened(path) as image:
        return _upright_size(image)


def is_plain_image(path: Path) -> bool:
    """Whether other tools will show the file as it is read here: it is upright, of 8 bits, and of a common format."""
    with _opened(path) as image:
        common = image.format in ("JPEG", "MPO", "PNG", "BMP") and path.suffix.lower() in (
            ".jpg",
            ".jpeg",
            ".png",
            ".bmp",
        )
        return common and not has_deep_colour(image) and not is_deep(image) and _orientation(image) == 1


def _from_array(values: np.ndarray) -> Image.Image:
    values = values[..., 0] if values.shape[2:] == (1,) else values
    if (
        values.dtype.kind not in "buif"
        or values.shape[2:] not in ((), (3,), (4,))
        or values.ndim < 2
        or not values.size
    ):
        raise UserError(
            f"An image array holds numbers in the shape (H, W), (H, W, 3) or, as a tensor, (3, H, W); "
            f"not {values.dtype} {values.shape}."
        )
    return Image.fromarray(
        values if values.dtype == np.uint8 else to_8_bits(values[..., :3] if values.ndim > 2 else values)
    )


def _with_all_bits(image: Image.Image, source: Path | bytes) -> Image.Image:
    """Pillow keeps only the high byte of 16-bit colour, which for 12 bits is next to nothing."""
    values = imagecodecs.imread(source, str(image.format).lower(), memmap=False)
    values = np.moveaxis(values, 0, 2) if values.shape[2] > 4 else values  # Stored plane by plane.
    whole = _from_array(values[..., 0] if values.shape[2] == 2 else values)
    whole.getexif()[ExifTags.Base.Orientation] = _orientation(image)
    return whole


def _normalise(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if is_deep(image):
        image = _from_array(np.asarray(image))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image if image.mode == "RGB" else image.convert("RGB")
    return image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)


def _shrunk(size: tuple[int, int], max_side: int) -> tuple[int, int]:
    scale = min(1, max_side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def read_image(source: ImageSource, max_side: int) -> tuple[Image.Image, tuple[int, int]]:
    """The upright RGB image, shrunk if its longer side is over `max_side`, and its full width and height."""
    if isinstance(source, torch.Tensor):
        values = (source.float() if source.is_floating_point() else source).numpy(force=True)
        source = np.moveaxis(values, 0, 2) if values.ndim == 3 and len(values) in (1, 3, 4) else values
    if isinstance(source, np.ndarray):
        source = _from_array(source)
    if isinstance(source, Image.Image):
        size = _upright_size(source)
        return _normalise(source, _shrunk(size, max_side)), size
    file = source if isinstance(source, bytes) else Path(source)
    with _opened(file) as image:
        is_deep_colour, size = has_deep_colour(image), _upright_size(image)
        image.draft(None, _shrunk(image.size, max_side))  # A JPEG decodes faster at a smaller scale.
        return _normalise(_with_all_bits(image, file) if is_deep_colour else image, _shrunk(size, max_side)), size
