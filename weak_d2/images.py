"""Finding and reading images. Every size and box in the project refers to the upright image read here."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from .errors import UserError, reading
from .files import OUTPUT_MARK

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif", ".ppm", ".pgm")
# Found, so that they are reported as unreadable rather than passed over in silence.
PHONE_SUFFIXES = (".heic", ".heif")
MAX_PIXELS = 170_000_000
MAX_IMAGE_BYTES = 2**30
_DECODERS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "PPM")  # Not EPS, which runs a program.

ImageSource = str | os.PathLike[str] | Image.Image | np.ndarray


def is_stray(path: Path) -> bool:
    """Whether a file or folder was left by the system or by this program, and is no part of the data."""
    return path.name.startswith(".") or path.name in ("__MACOSX", "@eaDir") or os.path.exists(path / OUTPUT_MARK)


def find_files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The files below `folder` that end in one of `suffixes` in any case, sorted, without stray ones."""
    found, visited = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        below = (Path(parent, name) for name in folders)
        folders[:] = [each.name for each in below if not is_stray(each) and os.path.realpath(each) not in visited]
        found += [Path(parent, name) for name in names if name.lower().endswith(suffixes) and name[0] != "."]
    return sorted(found)


def find_images(folder: Path) -> list[Path]:
    return find_files(folder, IMAGE_SUFFIXES + PHONE_SUFFIXES)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    with reading(path, "an image", MAX_IMAGE_BYTES):
        if path.suffix.lower() in PHONE_SUFFIXES:
            raise UserError(f"{path}: HEIC is not supported. Export the photo as JPEG.")
        with Image.open(path, formats=_DECODERS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UserError(f"{path}: {image.width} x {image.height} is over the limit of {MAX_PIXELS:,} pixels.")
            yield image


warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is the limit.


def _upright_size(image: Image.Image) -> tuple[int, int]:
    # Pillow turns TIFFs itself, and reports their upright size.
    sideways = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return (image.height, image.width) if sideways else image.size


def image_size(path: Path) -> tuple[int, int]:
    """The upright width and height, mostly without decoding."""
    with _opened(path) as image:
        return _upright_size(image)


def is_turned(path: Path) -> bool:
    """Whether EXIF says that the stored pixels are not upright."""
    with _opened(path) as image:
        return image.getexif().get(ExifTags.Base.Orientation, 1) != 1


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # `convert` would clip these to white.
        values = np.asarray(image, dtype=np.float32)
        white = 1.0 if image.mode == "F" and values.max() <= 1 else 65535.0
        image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _shrunk(size: tuple[int, int], max_side: int) -> tuple[int, int]:
    scale = min(1, max_side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _normalise(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    return _to_rgb(ImageOps.exif_transpose(image)).resize(size, Image.Resampling.BILINEAR, reducing_gap=2)


def read_image(source: ImageSource, max_side: int) -> tuple[Image.Image, tuple[int, int]]:
    """The upright RGB image, shrunk if its longer side is over `max_side`, and its full width and height."""
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.shape[2:] not in ((), (3,), (4,)) or source.ndim < 2 or not source.size:
            raise UserError(f"An image array must be uint8 of shape (H, W, 3), not {source.dtype} {source.shape}.")
        source = Image.fromarray(source)
    if isinstance(source, Image.Image):
        size = _upright_size(source)
        return _normalise(source, _shrunk(size, max_side)), size
    with _opened(Path(source)) as image:
        size = _upright_size(image)
        image.draft(None, _shrunk(image.size, max_side))  # A JPEG decodes faster at a smaller scale.
        return _normalise(image, _shrunk(size, max_side)), size
