"""YOLO folders: a text file of boxes per image, and the class names in data.yaml or classes.txt."""

import os
from pathlib import Path
from typing import Any

import yaml

from ...errors import UserError, reading
from ...images import find_images
from ..listing import Box, Listing, Sample, read_lines, split_by_folders

_NAMES_FILES = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names", "labels/classes.txt")


def _first_present(paths: list[Path]) -> Path | None:
    spellings = (each for path in paths for each in (path, path.with_suffix(path.suffix.upper())))
    return next((path for path in spellings if path.is_file()), None)


def _label_file(image: Path, root: Path) -> Path:
    """In the `labels` twin of an `images` folder, in a `labels` folder beside the image, or beside it."""
    text = image.with_suffix(".txt")
    twin = root.joinpath(*("labels" if part == "images" else part for part in Path(os.path.relpath(text, root)).parts))
    return _first_present([twin, text.parent / "labels" / text.name, text]) or text


def find_names_file(root: Path) -> Path | None:
    path = _first_present([root / name for name in _NAMES_FILES])
    return path if path and any(_label_file(image, root).exists() for image in find_images(root)) else None


def _read_settings(path: Path) -> dict[str, Any]:
    """Those of a data.yaml, with `names` by class number."""
    with reading(path, "YOLO's class names", 2**24):
        # BaseLoader builds only strings, so the classes `no` and `007` stay as typed.
        is_yaml = path.suffix.lower() in (".yaml", ".yml")
        settings = yaml.load(path.read_bytes(), yaml.BaseLoader) if is_yaml else {"names": read_lines(path)}
        if isinstance(settings["names"], list):
            settings["names"] = {str(index): name for index, name in enumerate(settings["names"])}
        return settings


def _listed_images(root: Path, settings: dict[str, Any], split: str) -> list[Path]:
    """The images in the folders or list files that data.yaml gives for a split."""
    images: list[Path] = []
    entries = settings.get(split) or []
    for entry in [entries] if isinstance(entries, str) else entries:
        # Exports keep a `path` from another machine, or start with a "../" that leads nowhere.
        places = (root / entry.removeprefix("../"), root / settings.get("path", "") / entry)
        place = next((place for place in places if place.exists()), None)
        if place is None and split != "test":
            raise UserError(f"{root}: the {split} images, {entry}, are not there.")
        if place:
            images += find_images(place) if place.is_dir() else [place.parent / line for line in read_lines(place)]
    return images


def _read_box(line: str, names: dict[str, str]) -> Box:
    index, *fields = line.split()
    if index not in names:
        raise ValueError(f"class {index} has no name")
    numbers = [float(field) for field in fields]
    if len(numbers) in (4, 5):  # A fifth is a score.
        x, y, width, height = numbers[:4]
        numbers = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    if len(numbers) < 4 or max(numbers) > 2:
        raise ValueError(f"{line!r} is not a class and a box in shares of the image")
    xs, ys = numbers[::2], numbers[1::2]  # Two corners, or an outline.
    return Box(names[index], (min(xs), min(ys), max(xs), max(ys)), relative=True)


def read(names_file: Path) -> Listing:
    root = names_file.parent.parent if names_file.parent.name == "labels" else names_file.parent
    settings = _read_settings(names_file)
    names = settings["names"]
    split_of: dict[Path, str] = {}
    for split in ("test", "val", "train"):  # An image that is trained on is in no other split.
        split_of |= dict.fromkeys(_listed_images(root, settings, split), split)
    samples = []
    for image in sorted(split_of) or find_images(root):
        labels = _label_file(image, root)
        sample = Sample(image, Path(os.path.relpath(image, root)).as_posix(), origin=str(labels))
        sample.splits = {split_of[image]} if split_of else set()
        if labels.exists():  # YOLO takes an image without one for a negative.
            try:
                with reading(labels, "YOLO labels"):
                    sample.boxes = [_read_box(line, names) for line in read_lines(labels)]
            except UserError as error:
                sample.problem = str(error)
        sample.tags = [box.label for box in sample.boxes]
        samples.append(sample)
    if not split_of:
        split_by_folders(samples, root)
    return Listing("YOLO", samples, list(names.values()))
