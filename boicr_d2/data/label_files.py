"""Writing pseudo-boxes as COCO, VOC, YOLO or labelme's: a folder with its images, ready for a labelling tool."""

import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import yaml

from weak_d2.data.dataset import Record
from weak_d2.data.formats.labelme import CHECKED
from weak_d2.data.hold_out import HoldOut
from weak_d2.data.images import is_plain_image, read_image
from weak_d2.data.listing import Sample
from weak_d2.ops.boxes import rounded
from weak_d2.utils.files import flat_stems, safe_names, to_json
from weak_d2.utils.outputs import OutputFolder, mark_as_not_data

from .model_boxes import remember

CREDIT = "Model-labelled by weak-d2"
type Label = tuple[int, list[float], float]  # class, box, score
type Texts = Iterator[tuple[str, str]]  # Each file's name and content.


class Labelled(NamedTuple):
    image: Path  # The copy, relative to the output folder.
    width: int
    height: int
    boxes: list[Label]


def _coco(images: list[Labelled], classes: list[str]) -> Texts:
    boxes = [(id, *box) for id, each in enumerate(images, 1) for box in each.boxes]
    content = {
        "info": {"description": CREDIT},
        "licenses": [],
        "categories": [{"id": id, "name": name, "supercategory": ""} for id, name in enumerate(classes, 1)],
        "images": [
            {"id": id, "file_name": each.image.name, "width": each.width, "height": each.height}
            for id, each in enumerate(images, 1)
        ],
        "annotations": [
            {"id": id, "image_id": image, "category_id": label + 1, "iscrowd": 0, "score": score, "segmentation": []}
            | {"bbox": rounded([x0, y0, x1 - x0, y1 - y0]), "area": round((x1 - x0) * (y1 - y0), 2)}
            for id, (image, label, (x0, y0, x1, y1), score) in enumerate(boxes, 1)
        ],
    }
    yield "annotations/instances_default.json", to_json(content) + "\n"


def _add_elements(parent: ElementTree.Element, **children: object) -> None:
    for tag, content in children.items():
        child = ElementTree.SubElement(parent, tag)
        if isinstance(content, dict):
            _add_elements(child, **content)
        else:
            child.text = str(content)


def _voc(images: list[Labelled], classes: list[str]) -> Texts:
    for each in images:
        root = ElementTree.Element("annotation")
        size = {"width": each.width, "height": each.height, "depth": 3}
        _add_elements(root, filename=each.image.name, source={"annotation": CREDIT}, size=size)
        for label, box, _ in each.boxes:
            x0, y0, x1, y1 = map(round, box)
            corners = {"xmin": x0 + 1, "ymin": y0 + 1, "xmax": max(x1, x0 + 1), "ymax": max(y1, y0 + 1)}
            flags = {"pose": "Unspecified", "truncated": 0, "difficult": 0}
            _add_elements(root, object={"name": classes[label], **flags, "bndbox": corners})
        ElementTree.indent(root)
        yield f"Annotations/{each.image.stem}.xml", ElementTree.tostring(root, "unicode") + "\n"
    yield "ImageSets/Main/default.txt", "".join(f"{each.image.stem}\n" for each in images)
    # Without it, CVAT expects VOC's own classes. Its labelmap.txt cannot hold a name with a colon.
    yield "dataset_meta.json", to_json({"labels": classes, "label_map": dict(enumerate(classes))}) + "\n"


def _yolo(images: list[Labelled], classes: list[str]) -> Texts:
    for image, width, height, boxes in images:
        lines = []
        for label, (x0, y0, x1, y1), _ in boxes:
            shares = (x0 + x1) / 2 / width, (y0 + y1) / 2 / height, (x1 - x0) / width, (y1 - y0) / height
            lines.append(f"{label} {' '.join(f'{share:.6f}' for share in shares)}\n")
        yield f"labels/{image.parent.name}/{image.stem}.txt", "".join(lines)
    splits = sorted({each.image.parent.name for each in images})
    for name in ("classes.txt", *(f"labels/{split}/classes.txt" for split in splits)):  # labelImg looks there.
        yield name, "".join(f"{label}\n" for label in classes)
    for split in splits:
        yield (
            f"{split}.txt",
            "".join(f"./{each.image.as_posix()}\n" for each in images if each.image.parent.name == split),
        )
    settings = {split: f"{split}.txt" for split in splits} | {"names": dict(enumerate(classes))}
    yield "data.yaml", f"# {CREDIT}\n" + yaml.safe_dump(settings, allow_unicode=True)


def _labelme(images: list[Labelled], classes: list[str]) -> Texts:
    for image, width, height, boxes in images:
        shapes: list[dict[str, object]] = [
            {"label": classes[label], "points": [box[:2], box[2:]], "shape_type": "rectangle"}
            | {"group_id": None, "flags": {}, "description": f"score {score:.2f}"}
            for label, box, score in boxes
        ]
        content = {"version": "5.0.0", "flags": {CHECKED: False}, "shapes": shapes, "description": CREDIT}
        sizes = {"imagePath": image.name, "imageData": None, "imageHeight": height, "imageWidth": width}
        yield f"{image.stem}.json", to_json(content | sizes) + "\n"


def _yolo_folders(records: list[Record]) -> list[str]:
    """Its trainers need a validation set. It is the one that `train` would hold out."""
    held = HoldOut().held([Sample(Path(each["file_name"]), "", [*map(str, each["tags"])]) for each in records])
    return [f"images/{'val' if index in held else 'train'}" for index in range(len(records))]


_FORMATS: dict[str, tuple[Callable[[list[Record]], list[str]], Callable[[list[Labelled], list[str]], Texts]]] = {
    "coco": (lambda records: ["images/default"] * len(records), _coco),
    "voc": (lambda records: ["JPEGImages"] * len(records), _voc),
    "yolo": (_yolo_folders, _yolo),
    "labelme": (lambda records: ["."] * len(records), _labelme),
}


def _copy_image(source: Path, output: OutputFolder, stem: str) -> Path:
    """Tools differ on turned, deep or rare images, so those are saved as they were read here."""
    is_plain, is_photo = is_plain_image(source), source.suffix.lower() in (".jpg", ".jpeg", ".heic", ".heif")
    name = stem + (source.suffix.lower() if is_plain else ".jpg" if is_photo else ".png")
    with output.replacing(name, durable=False) as temporary:
        if is_plain:
            shutil.copyfile(source, temporary)
        else:
            read_image(source, max_side=2**31)[0].save(temporary, "JPEG" if is_photo else "PNG", quality=95)
    return Path(name)


def write_labels(
    output: OutputFolder, format: str, records: list[Record], labels: list[list[Label]], classes: list[str]
) -> None:
    choose_folders, texts = _FORMATS[format]
    mark_as_not_data(output.path)
    files = [Path(record["file_name"]) for record in records]
    names = [record.get("named_after", file) for record, file in zip(records, files, strict=True)]
    # Lists of images are split at spaces, and classes.txt and predictions.json are taken.
    stems = safe_names(["classes", "predictions", *(re.sub(r"\s", "_", stem) for stem in flat_stems(names))])[2:]
    images = [
        Labelled(_copy_image(file, output, Path(folder, stem).as_posix()), record["width"], record["height"], boxes)
        for file, folder, stem, record, boxes in zip(
            files, choose_folders(records), stems, records, labels, strict=True
        )
    ]
    named = ([(classes[label], box) for label, box, _ in boxes] for boxes in labels)
    remember(output, zip((each.image for each in images), files, named, strict=True))
    for name, text in texts(images, classes):
        output.write_text(name, text, durable=False)
