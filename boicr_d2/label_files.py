"""Writing pseudo-boxes as COCO, VOC or YOLO: a folder that holds its images too, ready for a labelling tool."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import yaml

from weak_d2.boxes import rounded
from weak_d2.data.dataset import Record
from weak_d2.files import flat_stems, mark_as_output, write_json, write_text
from weak_d2.images import is_turned, read_image

from .metrics import Detections

CREDIT = "Model-labelled by weak-d2"


class Labelled(NamedTuple):
    image: Path  # The copy in the output folder.
    width: int
    height: int
    boxes: list[tuple[int, list[float], float]]  # class, box, score


def _write_coco(folder: Path, images: list[Labelled], classes: list[str]) -> None:
    boxes = [(id, *box) for id, each in enumerate(images, 1) for box in each.boxes]
    content = {
        "info": {"description": CREDIT},
        "categories": [{"id": id, "name": name} for id, name in enumerate(classes, 1)],
        "images": [
            {"id": id, "file_name": f"images/{each.image.name}", "width": each.width, "height": each.height}
            for id, each in enumerate(images, 1)
        ],
        "annotations": [
            {"id": id, "image_id": image, "category_id": label + 1, "iscrowd": 0, "score": score}
            | {"bbox": rounded([x0, y0, x1 - x0, y1 - y0]), "area": round((x1 - x0) * (y1 - y0), 2)}
            for id, (image, label, (x0, y0, x1, y1), score) in enumerate(boxes, 1)
        ],
    }
    write_json(folder / "annotations.json", content)


def _add_elements(parent: ElementTree.Element, **children: object) -> None:
    for tag, content in children.items():
        child = ElementTree.SubElement(parent, tag)
        if isinstance(content, dict):
            _add_elements(child, **content)
        else:
            child.text = str(content)


def _write_voc(folder: Path, images: list[Labelled], classes: list[str]) -> None:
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
        text = ElementTree.tostring(root, "unicode") + "\n"
        write_text(folder / "Annotations" / f"{each.image.stem}.xml", text, durable=False)


def _write_yolo(folder: Path, images: list[Labelled], classes: list[str]) -> None:
    for image, width, height, boxes in images:
        lines = []
        for label, (x0, y0, x1, y1), _ in boxes:
            shares = (x0 + x1) / 2 / width, (y0 + y1) / 2 / height, (x1 - x0) / width, (y1 - y0) / height
            lines.append(f"{label} {' '.join(f'{share:.6f}' for share in shares)}\n")
        write_text(folder / "labels" / f"{image.stem}.txt", "".join(lines), durable=False)
    settings = {"train": "images", "val": "images", "names": dict(enumerate(classes))}
    write_text(folder / "data.yaml", f"# {CREDIT}\n" + yaml.safe_dump(settings, allow_unicode=True))
    write_text(folder / "classes.txt", "".join(f"{name}\n" for name in classes))


_FORMATS: dict[str, tuple[str, Callable[[Path, list[Labelled], list[str]], None]]] = {
    "coco": ("images", _write_coco),
    "voc": ("JPEGImages", _write_voc),
    "yolo": ("images", _write_yolo),
}


def _copy_upright(source: Path, folder: Path, stem: str) -> Path:
    """Tools differ on whether they obey EXIF rotation, so a turned photo is saved upright."""
    if not is_turned(source):
        return Path(shutil.copyfile(source, folder / f"{stem}{source.suffix}"))
    read_image(source, max_side=2**31)[0].save(folder / f"{stem}.jpg", quality=95)
    return folder / f"{stem}.jpg"


def write_labels(
    folder: Path, format: str, records: list[Record], labels: list[Detections], classes: list[str]
) -> None:
    image_folder, write = _FORMATS[format]
    mark_as_output(folder)
    (folder / image_folder).mkdir()
    files = [Path(record["file_name"]) for record in records]
    images = [
        Labelled(
            _copy_upright(file, folder / image_folder, stem),
            record["width"],
            record["height"],
            [(int(label), rounded(box), float(score)) for _, label, box, score in zip(*found, strict=True)],
        )
        for file, stem, record, found in zip(files, flat_stems(files), records, labels, strict=True)
    ]
    write(folder, images, classes)
