"""YOLO folders: a text file of boxes per image, and the class names in data.yaml or classes.txt."""

import os
import re
from pathlib import Path
from typing import Any

import yaml

from ...utils.errors import UserError, reading
from ...utils.files import read_lines
from ..finder import ImageFinder
from ..folder import Ending, Folder, twin_key
from ..listing import Box, Listing, Sample, split_by_folders
from ..words import SPLIT_NAMES

MAX_NAMES_BYTES = 2**24
_BOX_LINE = re.compile(rb"\d+( +[01]?\.\d+){4}")


def _read_settings(path: Path) -> dict[str, Any]:
    """Those of a data.yaml, with `names` by class number."""
    with reading(path, "YOLO's class names", MAX_NAMES_BYTES):
        # BaseLoader builds only strings, so the classes `no` and `007` stay as typed.
        is_yaml = path.suffix.lower() in (".yaml", ".yml")
        settings: Any = yaml.load(path.read_bytes(), yaml.BaseLoader) if is_yaml else {"names": read_lines(path)}
        if isinstance(settings["names"], list):
            settings["names"] = {str(index): name for index, name in enumerate(settings["names"])}
        return settings | {"names": dict(settings["names"])}


def _find_names_file(folder: Folder) -> Path | None:
    """A YAML file before a list, and the highest first."""

    def has_names(file: Path) -> bool:
        is_yaml = file.suffix.lower() in (".yaml", ".yml")
        return (
            not is_yaml
            or file.stem.lower().startswith("data")
            or any(line.startswith("names") for line in read_lines(file, MAX_NAMES_BYTES))
        )

    files = [file for file in folder.files(".yaml", ".yml", "classes.txt", ".names", ".labels") if has_names(file)]
    return min(files, key=lambda file: (not file.suffix.lower().startswith(".y"), len(file.parts)), default=None)


def _listed_images(names_file: Path, settings: dict[str, Any], key: str, folder: Folder) -> list[Path]:
    """The images in the folders or list files that data.yaml gives for a split."""
    root, entries, images = names_file.parent, settings.get(key) or [], []
    for entry in [entries] if isinstance(entries, str) else entries:
        # Exports keep a path from another machine, or start with a "../" that leads nowhere.
        parts = [part for part in re.split(r"[/\\]", entry) if part not in ("", ".", "..")]
        places = [root.joinpath(*parts), root / settings.get("path", "") / entry]
        places += [root.joinpath(*parts[start:]) for start in range(1, len(parts) - 1)]
        known = {str(each).casefold(): each for each in folder.subfolders}
        place = next(
            (
                known.get(str(each).casefold(), each)
                for each in places
                if each.exists() or str(each).casefold() in known
            ),
            None,
        )
        if place is None and key != "test":
            raise UserError(f"{names_file}: the {key} images, {entry}, are not there.")
        if place and place.is_dir():
            images += Folder(Path(os.path.normpath(place))).images
        elif place:
            for found in ImageFinder(folder, place).find_all(read_lines(place)).values():
                if isinstance(found, str):
                    raise UserError(f"{place}: {found}")
                images.append(found)
    return images


def _label_files(images: list[Path], folder: Folder) -> dict[Ending, Path]:
    """By `twin_key`. Those of images outside the folder are sought round their own `images` folder."""
    outside = {image.parent for image in images if not image.is_relative_to(folder.root)}
    tops = {next((p.parent for p in (each, *each.parents) if p.name.lower() == "images"), each) for each in outside}
    return {twin_key(file): file for each in (*map(Folder, tops), folder) for file in each.files(".txt")}


def _read_box(line: str, settings: dict[str, Any]) -> Box:
    index, *fields = line.split()
    if index not in settings["names"]:
        raise ValueError(f"class {index} has no name")
    numbers = [float(field) for field in fields]
    # After a box may come a score, or keypoints, which with their visibility are 0, 1 or 2 in every third place.
    has_keypoints = "kpt_shape" in settings or (len(numbers) % 3 == 1 and set(numbers[6::3]) <= {0, 1, 2})
    if len(numbers) in (4, 5) or (len(numbers) > 4 and has_keypoints):
        x, y, width, height = numbers[:4]
        numbers = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    if len(numbers) < 4 or len(numbers) % 2 or max(numbers) > 2:
        raise ValueError(f"{line!r} is not a class and a box in shares of the image")
    return Box.around(settings["names"][index], zip(numbers[::2], numbers[1::2], strict=True), relative=True)


def _read(folder: Folder, names_file: Path) -> Listing:
    settings = _read_settings(names_file)
    split_of: dict[Path, str] = {}
    for key in ("test", "val", "valid", "train"):  # An image that is trained on is in no other split.
        split_of |= dict.fromkeys(_listed_images(names_file, settings, key, folder), SPLIT_NAMES[key])
    images = sorted(split_of) or folder.images
    label_files, samples = _label_files(images, folder), []
    for image in images:
        labels = label_files.get(twin_key(image))
        sample = Sample(image, "/".join(folder.parts_of(image)), origin=str(labels or image))
        sample.splits = {split_of[image]} if split_of else set()
        if labels:  # YOLO takes an image without one for a negative.
            try:
                with reading(labels, "YOLO labels"):
                    sample.boxes = [_read_box(line, settings) for line in read_lines(labels)]
            except UserError as error:
                sample.problem = str(error)
        sample.tags = [box.label for box in sample.boxes]
        samples.append(sample)
    if not split_of:
        split_by_folders(samples, folder)
    return Listing("YOLO", samples, list(settings["names"].values()))


def read(folder: Folder, names_file: Path | None = None) -> Listing:
    """Without a `names_file`, the listing is empty unless the folder looks like YOLO's."""
    if names_file:
        return _read(folder, names_file)
    labels = [file for file in folder.files(".txt") if folder.has_twin(file)]
    try:
        if (labels or not folder.images) and (names_file := _find_names_file(folder)):
            return _read(folder, names_file)
        if boxed := next((file for file in labels[:200] if _BOX_LINE.match(file.read_bytes().strip())), None):
            raise UserError(f"{boxed} holds YOLO's boxes, but no classes.txt or data.yaml names their classes.")
    except UserError as error:
        return Listing("YOLO", [], refusal=str(error))
    return Listing("YOLO", [])
