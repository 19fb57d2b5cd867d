"""CUB-200-2011, Stanford Cars, FGVC-Aircraft and Stanford Dogs, as they are distributed."""

from pathlib import Path
from typing import Any

import numpy as np
lazy from scipy.io import loadmat

from ...utils.errors import UserError, reading
from ...utils.files import read_lines
from ..folder import Folder
from ..listing import Box, Listing, Sample
from . import voc

AIRCRAFT_BANNER = 20  # Pixels of copyright notice at the bottom of every image.


def _read_table(path: Path) -> dict[str, str]:
    with reading(path, "lines of an id and a value"):
        return dict(line.split(maxsplit=1) for line in read_lines(path))


def _read_mat(path: Path, variable: str) -> Any:
    with reading(path, "a MATLAB file"):
        return np.ravel(loadmat(path, squeeze_me=True)[variable])


def _one_based_box(label: str, corners: Any) -> Box:
    x0, y0, x1, y1 = map(float, corners)
    return Box(label, (max(x0 - 1, 0), max(y0 - 1, 0), x1, y1))


def read_cub(root: Path) -> Listing:
    files, labels, names, in_train = (
        _read_table(root / f"{table}.txt") for table in ("images", "image_class_labels", "classes", "train_test_split")
    )
    boxes = _read_table(root / "bounding_boxes.txt") if (root / "bounding_boxes.txt").exists() else {}
    samples = []
    with reading(root / "images.txt", "CUB's list of images"):
        for id, file in files.items():
            name = names[labels[id]]
            sample = Sample(root / "images" / file, id, [name], splits={"train" if in_train[id] == "1" else "test"})
            if id in boxes:
                x, y, width, height = map(float, boxes[id].split())
                sample.boxes = [Box(name, (x, y, x + width, y + height))]
            samples.append(sample)
    return Listing("CUB-200-2011", samples, list(names.values()))


def _car(root: Path, file: str, row: Any, names: list[str], split: str) -> Sample:
    name = names[int(row["class"]) - 1]
    box = _one_based_box(name, [row[f"bbox_{corner}"] for corner in ("x1", "y1", "x2", "y2")])
    return Sample(root / file, file, [name], [box], {split})


def read_cars(root: Path) -> Listing:
    """The layout with `cars_annos.mat` and `car_ims`, or the devkit's with `cars_train` and `cars_test`."""
    whole = root / "cars_annos.mat"
    if whole.exists() and ((root / "car_ims").is_dir() or not (root / "devkit").is_dir()):
        names = _read_mat(whole, "class_names").tolist()
        rows = _read_mat(whole, "annotations")
        samples = [_car(root, row["relative_im_path"], row, names, "test" if row["test"] else "train") for row in rows]
        return Listing("Stanford Cars", samples, names)
    names = _read_mat(root / "devkit/cars_meta.mat", "class_names").tolist()
    tables = {"train": root / "devkit/cars_train_annos.mat"}
    if labelled := next(root.glob("**/cars_test_annos_withlabels.mat"), None):
        tables["test"] = labelled
    samples = [
        _car(root, f"cars_{split}/{row['fname']}", row, names, split)
        for split, table in tables.items()
        for row in _read_mat(table, "annotations")
    ]
    notes = [] if "test" in tables else ["There is no test split without cars_test_annos_withlabels.mat."]
    return Listing("Stanford Cars", samples, names, notes=notes)


def read_aircraft(root: Path) -> Listing:
    root = root if (root / "variants.txt").exists() else root / "data"
    boxes = _read_table(root / "images_box.txt")
    samples: dict[str, Sample] = {}
    for table in sorted(root.glob("images_variant_*.txt")):
        for id, name in _read_table(table).items():
            box = [_one_based_box(name, boxes[id].split())] if id in boxes else []
            sample = Sample(root / "images" / f"{id}.jpg", id, [name], box, extra={"banner": AIRCRAFT_BANNER})
            samples.setdefault(id, sample).splits.add(table.stem.removeprefix("images_variant_"))
    return Listing("FGVC-Aircraft", list(samples.values()), read_lines(root / "variants.txt"))


def read_dogs(root: Path) -> Listing:
    splits = {
        str(file): {split}
        for split in ("train", "test")
        for table in [*root.glob(f"{split}_list.mat"), *root.glob(f"*/{split}_list.mat")]
        for file in _read_mat(table, "file_list")
    }
    files = sorted(splits) or [
        image.relative_to(root / "Images").as_posix() for image in Folder(root / "Images").images
    ]
    samples = []
    for file in files:
        breed = file.partition("/")[0].partition("-")[2]
        sample = Sample(root / "Images" / file, file, splits=splits.get(file, set()))
        xml = (root / "Annotation" / file).with_suffix("")
        try:
            voc.annotate(sample, voc.parse_xml(xml), xml)
        except UserError as error:
            sample.problem = str(error)
        sample.tags, sample.size = [breed], None
        sample.boxes = [Box(breed, box.corners) for box in sample.boxes]
        samples.append(sample)
    return Listing("Stanford Dogs", samples, list(dict.fromkeys(sample.tags[0] for sample in samples)))


# By a pattern that only that data set matches.
READERS = {
    "image_class_labels.txt": read_cub,
    "cars_annos.mat": read_cars,
    "devkit/cars_meta.mat": read_cars,
    "images_variant_*.txt": read_aircraft,
    "data/images_variant_*.txt": read_aircraft,
    "Annotation/n0*-*": read_dogs,
}
