import imagecodecs
import numpy as np
import pytest
import torch
from helpers import write_image
from PIL import ExifTags, Image, ImageOps

from weak_d2 import UserError
from weak_d2.data import images
from weak_d2.data.cache import ImageCache
from weak_d2.data.images import image_size, read_image
from weak_d2.utils.files import flat_stems, safe_names


@pytest.fixture
def picture():
    pixels = np.full((32, 48, 3), 40, np.uint8)
    pixels[:16, :16] = 200
    return Image.fromarray(pixels)


def assert_reads_as(path, picture):
    image, size = read_image(path, 1000)
    assert image.mode == "RGB"
    assert image.size == size == image_size(path) == picture.size
    assert np.abs(np.asarray(image, int) - picture).mean() < 2


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("L", "jpg"),
        ("CMYK", "JPEG"),
        ("P", "gif"),
        ("P", "png"),
        ("RGBA", "png"),
        ("LA", "png"),
        ("RGB", "webp"),
        ("RGB", "bmp"),
    ],
)
def test_colour_modes(tmp_path, picture, mode, suffix):
    (picture.quantize() if mode == "P" else picture.convert(mode)).save(tmp_path / f"x.{suffix}")
    assert_reads_as(tmp_path / f"x.{suffix}", picture)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_16_bits_do_not_clip(tmp_path, picture, suffix):
    Image.fromarray(np.asarray(picture)[..., 0].astype(np.uint16) * 257).save(tmp_path / f"x.{suffix}")
    assert_reads_as(tmp_path / f"x.{suffix}", picture)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("full", [255, 1023, 4095, 16383, 65535])
def test_any_bit_depth_in_16_bits(tmp_path, picture, full, colour, suffix):
    values = (np.asarray(picture if colour else picture.convert("L")) * (full / 255)).round().astype(np.uint16)
    imagecodecs.imwrite(tmp_path / f"x.{suffix}", values)
    assert_reads_as(tmp_path / f"x.{suffix}", picture)


@pytest.mark.parametrize(
    ("kind", "scale", "offset", "expected"),
    [
        (np.float32, 1 / 255, 0, [200, 40]),
        (np.float32, 1, 0, [200, 40]),
        (np.uint16, 4, 29_000, [255, 0]),  # A thermal camera's.
        (np.float32, 0.01, 20, [255, 0]),  # Degrees.
        (np.int32, 10, -1000, [255, 0]),
    ],
)
def test_floats_and_narrow_ranges_keep_their_contrast(tmp_path, picture, kind, scale, offset, expected):
    values = (np.asarray(picture)[..., 0].astype(float) * scale + offset).astype(kind)
    values[-1, -1] = np.nan if kind is np.float32 else 65535  # A gap, or a hot pixel.
    Image.fromarray(values).save(tmp_path / "x.tif")
    pixels = np.asarray(read_image(tmp_path / "x.tif", 1000)[0])[..., 0]
    assert [pixels[0, 0], pixels[20, 20]] == expected
    assert pixels[-1, -1] == (pixels[20, 20] if kind is np.float32 else 255)


@pytest.mark.parametrize("suffix", ["tif", "gif", "webp", "png"])
def test_several_pages_or_frames_are_refused(tmp_path, picture, suffix):
    picture.save(tmp_path / f"x.{suffix}", save_all=True, append_images=[ImageOps.mirror(picture)])
    with pytest.raises(UserError, match="several pages or frames"):
        image_size(tmp_path / f"x.{suffix}")


@pytest.mark.parametrize(("name", "format"), [("x.tif", "TIFF"), ("x.jpg", "MPO")])
def test_a_smaller_copy_inside_the_file_is_no_second_page(tmp_path, picture, name, format):
    picture.save(tmp_path / name, format, save_all=True, append_images=[picture.reduce(2)])
    assert_reads_as(tmp_path / name, picture)


def test_heic(tmp_path, picture):
    pytest.importorskip("pillow_heif").from_pillow(picture).save(tmp_path / "x.HEIC", quality=95)
    assert_reads_as(tmp_path / "x.HEIC", picture)


def test_bytes_and_tensors(tmp_path, picture):
    picture.save(tmp_path / "x.png")
    tensor = torch.tensor(np.asarray(picture)).permute(2, 0, 1)
    for source in ((tmp_path / "x.png").read_bytes(), tensor, tensor / 255, tensor[:1]):
        assert read_image(source, 1000)[0].tobytes() == picture.tobytes()


def test_what_is_transparent_is_white():
    assert read_image(Image.new("RGBA", (4, 4), (9, 9, 9, 0)), 10)[0].getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_exif_rotation(tmp_path, picture, orientation, suffix):
    exif = picture.getexif()
    exif[ExifTags.Base.Orientation] = orientation
    picture.save(tmp_path / f"x.{suffix}", exif=exif)
    assert_reads_as(tmp_path / f"x.{suffix}", ImageOps.exif_transpose(picture))


def test_large_photos_are_shrunk_and_keep_their_size(tmp_path):
    image, size = read_image(write_image(tmp_path / "x.jpg", (3001, 1999)), 300)
    assert (image.size, size) == ((300, 200), (3001, 1999))


def test_unreadable_images_are_named(tmp_path, monkeypatch):
    whole = write_image(tmp_path / "whole.jpg", (300, 300)).read_bytes()
    for name, content in {"cut.jpg": whole[:-700], "empty.png": b"", "page.jpg": b"<html>", "phone.HEIC": b"x"}.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(UserError, match=name):
            read_image(tmp_path / name, 32)
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    with pytest.raises(UserError, match="over the limit"):
        image_size(tmp_path / "whole.jpg")


def test_names_stay_distinct_and_inside_their_folder(tmp_path):
    names = safe_names(["../up", "..", "/etc/x", "a\\b", "a/b", "A_B", "", "é" * 300])
    assert len({name.casefold() for name in names}) == 8
    assert all((tmp_path / name).resolve().parent == tmp_path and len(name.encode()) < 250 for name in names)
    assert flat_stems([tmp_path / name for name in ("a/x.jpg", "b/x.jpg", "b/x.png")]) == ["a_x", "b_x", "b_x-2"]


@pytest.mark.parametrize("damage", [lambda b: b[:40], lambda b: b"", lambda b: b.replace(b"\x07" * 9, b"\x08" * 9)])
def test_the_cache_rebuilds_a_damaged_entry(tmp_path, damage):
    file, cache = str(write_image(tmp_path / "x.png")), ImageCache("features", str(tmp_path))
    cache.get(file, lambda: {"value": np.full(9, 7, np.uint8)})
    assert cache.get(file, pytest.fail)["value"][0] == 7
    (entry,) = cache.folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.get(file, lambda: {"value": np.ones(1)})["value"][0] == 1


def test_the_cache_does_not_serve_a_changed_image(tmp_path):
    file, cache = write_image(tmp_path / "x.bmp"), ImageCache("features", str(tmp_path))
    cache.get(str(file), lambda: {"value": np.zeros(1)})
    write_image(file, colour="red")
    assert not cache.has(str(file))
