"""PASCAL VOC's layout, and its XML as labelling tools write it."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from ...errors import UserError, reading
from ...images import find_files
from ..listing import Box, ImageFinder, Listing, Sample, read_lines, split_by_folders

VOC_CLASSES = [
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
]  # fmt: skip


def parse(path: Path) -> Element:
    with reading(path, "VOC XML", 2**26):
        return ElementTree.parse(path).getroot()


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


def _read_sample(finder: ImageFinder, path: Path) -> Sample | None:
    """The sample of one XML file, or None if that is not a VOC annotation."""
    parts = path.relative_to(finder.root).with_suffix("").parts
    id = "/".join(part for part in parts if part.lower() not in ("annotations", "labels"))
    twin = "/".join("images" if part.lower() in ("annotations", "labels") else part for part in parts)
    try:
        root = parse(path)
        if root.tag != "annotation":
            return None
        # Renaming an image and its XML leaves the name inside stale, so that is tried last.
        names = filter(None, [f"JPEGImages/{id}.jpg", twin, id, root.findtext("filename", "").strip()])
        attempts = (finder.sample(name, id, str(path)) for name in names)
        sample = next((each for each in attempts if not each.problem), None) or finder.sample(id, id, str(path))
        annotate(sample, root, path)
    except UserError as error:
        sample = Sample(path, id, problem=str(error))
    return sample


def _assign_splits(samples: dict[str | int, Sample], lists: Path, finder: ImageFinder) -> None:
    for file in sorted(lists.glob("*.txt")):
        lines = read_lines(file)
        if all(re.fullmatch(r".+\s(-1|0|1)", line) for line in lines[:50]) and not samples.keys() & set(lines[:50]):
            continue  # One class's flags, not a split.
        # The servers keep the labels of their test sets.
        withheld = file.stem == "test" and len(set(lines) - samples.keys()) > len(lines) / 4
        for id in lines:
            if id not in samples:
                samples[id] = finder.sample(id, id, str(file))
                if not withheld:
                    samples[id].problem = f"{file}: {id} has no XML file."
            samples[id].splits.add(file.stem)
            if withheld:
                samples[id].extra["unlabelled"] = True


def read(root: Path) -> Listing:
    finder = ImageFinder(root)
    found = (_read_sample(finder, path) for path in find_files(root, (".xml",)))
    samples = {sample.id: sample for sample in found if sample}
    listing = Listing("VOC XML", [])
    if (root / "ImageSets/Main").is_dir():
        _assign_splits(samples, root / "ImageSets/Main", finder)
    elif samples:
        split_by_folders(list(samples.values()), root)
        if (left_out := len(finder.images) - len(samples)) > 0:
            listing.notes.append(
                f"{left_out} images have no XML file, and are left out. A negative needs an empty one."
            )
    listing.samples = list(samples.values())
    names = {box.label for sample in listing.samples for box in sample.boxes}
    if (year := re.search(r"VOC_?(20\d\d)", root.resolve().name, re.IGNORECASE)) and names <= set(VOC_CLASSES):
        listing.classes = VOC_CLASSES
        listing.metadata = {"year": int(year[1]), "dirname": str(root)}
    return listing
