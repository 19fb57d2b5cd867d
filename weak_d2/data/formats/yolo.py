"""YOLO folders: a text file of boxes per image, and the class names in data.yaml or classes.txt."""

from pathlib import Path

import yaml

from ...errors import UserError, reading
from ...images import find_images
from ..listing import Box, Listing, Sample, read_lines, split_in

_NAMES_FILES = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names", "labels/classes.txt")


def _label_file(image: Path, root: Path) -> Path:
    """In the `labels` twin of an `images` folder if there is one, else beside the image."""
    parts = image.relative_to(root).with_suffix(".txt").parts
    twin = root.joinpath(*("labels" if part == "images" else part for part in parts))
    return twin if twin.exists() else image.with_suffix(".txt")


def find_names_file(root: Path) -> Path | None:
    path = next((root / name for name in _NAMES_FILES if (root / name).is_file()), None)
    return path if path and any(_label_file(image, root).exists() for image in find_images(root)) else None


def _read_names(path: Path) -> dict[str, str]:
    if path.suffix not in (".yaml", ".yml"):
        return {str(index): name for index, name in enumerate(read_lines(path))}
    with reading(path, "a YOLO data.yaml", 2**24):
        # BaseLoader builds only strings, so the classes `no` and `007` stay as typed.
        names = yaml.load(path.read_bytes(), yaml.BaseLoader)["names"]
        return {str(index): name for index, name in (enumerate(names) if isinstance(names, list) else names.items())}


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
    names = _read_names(names_file)
    samples = []
    for image in find_images(root):
        labels = _label_file(image, root)
        sample = Sample(
            image, image.relative_to(root).as_posix(), splits=split_in(image.relative_to(root)), origin=str(labels)
        )
        if labels.exists():  # YOLO takes an image without one for a negative.
            try:
                with reading(labels, "YOLO labels"):
                    sample.boxes = [_read_box(line, names) for line in read_lines(labels)]
            except UserError as error:
                sample.problem = str(error)
        sample.tags = [box.label for box in sample.boxes]
        samples.append(sample)
    return Listing("YOLO", samples, list(names.values()))
