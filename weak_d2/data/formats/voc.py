"""PASCAL VOC's layout, and its XML as labelling tools write it."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from ...utils.errors import UserError, reading, some_of
from ...utils.files import read_lines
from ..finder import ImageFinder
from ..folder import Folder
from ..listing import Box, Listing, Sample, split_by_folders

VOC_CLASSES = [
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
]  # fmt: skip


def parse_xml(path: Path, max_bytes: int = 2**26) -> Element:
    with reading(path, "XML", max_bytes):
        if not (content := path.read_bytes()).strip():
            raise UserError(f"{path} is empty.")
        return ElementTree.fromstring(content)


def annotate(sample: Sample, root: Element, path: Path) -> None:
    """Give `sample` the size, tags and boxes in an XML file. Difficult objects give no tag."""
    with reading(path, "VOC XML"):
        width, height = (round(float(root.findtext(f"size/{side}", "").strip() or 0)) for side in ("width", "height"))
        sample.size = (width, height) if width and height else None
        for element in root.findall("object"):  # Not `iter`: the parts of a person are not objects.
            name = element.findtext("name", "").strip()
            if not name:
                raise ValueError("an object has no name")
            difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
            if not difficult:
                sample.tags.append(name)
            corners = [element.findtext(f"bndbox/{corner}", "").strip() for corner in ("xmin", "ymin", "xmax", "ymax")]
            if any(corners):
                x0, y0, x1, y1 = map(float, corners)
                sample.boxes.append(Box(name, (x0 - 1, y0 - 1, x1, y1), difficult))  # VOC counts pixels from 1.


def _read_sample(path: Path, folder: Folder) -> Sample | None:
    """The sample of one XML file, or None if that is not a VOC annotation."""
    parts = folder.parts_of(path.with_suffix(""))
    id = "/".join(part for part in parts if part.lower() not in ("annotations", "labels"))
    try:
        # A file of no bytes is how some mark an image without objects.
        root = Element("annotation") if folder.has_twin(path) and not path.stat().st_size else parse_xml(path)
        if root.tag != "annotation":
            return None
        sample = ImageFinder(folder, path).own_sample(path, root.findtext("filename", "").strip())
        sample.id = id
        annotate(sample, root, path)
    except UserError as error:
        return Sample(path, id, problem=str(error)) if folder.has_twin(path) else None
    return sample


def _assign_splits(samples: dict[str | int, Sample], file: Path, folder: Folder, prefix: str) -> None:
    lines = read_lines(file)
    ids = [prefix + line for line in lines]
    if all(re.fullmatch(r".+\s(-1|0|1)", line) for line in lines[:50]) and not samples.keys() & set(ids[:50]):
        return  # One class's flags, not a split.
    absent = [id for id in ids if id not in samples]
    withheld = file.stem == "test" and len(absent) > len(lines) / 4  # The servers keep the labels of their test sets.
    names = [f"JPEGImages/{id.removeprefix(prefix)}" for id in absent]
    for id, sample in zip(absent, ImageFinder(folder, file).samples(names, [str(file)] * len(names)), strict=True):
        sample.id, samples[id] = id, sample
        if not withheld:
            sample.problem = f"{file}: {id} has no XML file."
    for id in ids:
        samples[id].splits.add(file.stem)
        if withheld:
            samples[id].extra["unlabelled"] = True


def read(folder: Folder) -> Listing:
    found = (_read_sample(path, folder) for path in folder.files(".xml"))
    samples = {sample.id: sample for sample in found if sample}
    lists = [file for file in folder.files(".txt") if folder.parts_of(file)[-3:-1] == ("ImageSets", "Main")]
    for file in lists:
        _assign_splits(samples, file, folder, "".join(f"{part}/" for part in folder.parts_of(file)[:-3]))
    listing = Listing("VOC XML", list(samples.values()))
    if empty := [file for file in folder.files(".xml") if folder.has_twin(file) and not file.stat().st_size]:
        listing.notes.append(f"An empty XML file is taken to mean an image without objects: {some_of(empty, 3)}.")
    if not lists:
        split_by_folders(listing.samples, folder)
    names = {box.label for sample in listing.samples for box in sample.boxes}
    if (year := re.search(r"VOC_?(20\d\d)", folder.root.resolve().name, re.IGNORECASE)) and names <= set(VOC_CLASSES):
        listing.classes = VOC_CLASSES
        listing.metadata = {"year": int(year[1]), "dirname": str(folder.root), "is_benchmark": True}
    return listing
