"""CVAT's own XML for images: boxes, outlines and whole-image tags."""

from pathlib import Path
from xml.etree.ElementTree import Element

from ...utils.errors import UserError, reading
from ..finder import ImageFinder
from ..folder import Folder
from ..listing import Box, Listing, NotAnnotations, turned_corners
from ..words import split_named_by
from .voc import parse_xml

MAX_BYTES = 2**29


def _shape(element: Element) -> str | Box:
    label = element.attrib["label"]

    def numbers(*names: str) -> list[float]:
        return [float(element.get(name, 0)) for name in names]

    match element.tag:
        case "box":
            x0, y0, x1, y1, turn = numbers("xtl", "ytl", "xbr", "ybr", "rotation")
        case "ellipse":
            x, y, across, down, turn = numbers("cx", "cy", "rx", "ry", "rotation")
            x0, y0, x1, y1 = x - across, y - down, x + across, y + down
        case "mask":
            x0, y0, width, height = numbers("left", "top", "width", "height")
            x1, y1, turn = x0 + width, y0 + height, 0
        case "polygon" | "polyline":
            return Box.around(label, ([*map(float, pair.split(","))] for pair in element.attrib["points"].split(";")))
        case _:
            return label
    return Box.around(label, turned_corners((x0, y0, x1, y1), turn, ((x0 + x1) / 2, (y0 + y1) / 2)))


def read(path: Path, folder: Folder) -> Listing:
    root = parse_xml(path, MAX_BYTES)
    if root.tag != "annotations":
        raise NotAnnotations(f"{path} is not CVAT's XML. For a file to an image, as VOC has, give their folder.")
    if root.find("track") is not None:
        raise UserError(f"{path} holds the tracks of a video. Export it as `CVAT for images`.")
    with reading(path, "CVAT's XML"):
        images = root.findall("image")
        names = [image.attrib["name"] for image in images]
        subsets = [image.get("subset", "") for image in images]
        if len(set(names)) < len(names):  # A project keeps each subset's images in a folder of its name.
            names = [f"{subset}/{name}" for subset, name in zip(subsets, names, strict=True)]
        samples = ImageFinder(folder, path).samples(names, [str(path)] * len(images))
        for image, sample, subset in zip(images, samples, subsets, strict=True):
            sample.splits = set(filter(None, [split_named_by(subset)]))
            sample.size = (int(image.attrib["width"]), int(image.attrib["height"])) if image.get("width") else None
            for element in image:
                sample.add(_shape(element))
    classes = [
        label.findtext("name", "") for label in root.iterfind("meta//labels/label") if not label.findtext("parent")
    ]
    return Listing("CVAT's XML", samples, list(dict.fromkeys(classes)), source=path)
