"""Between our records and Detectron2's own data sets, mapper and COCO evaluator."""

import json
import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from ..utils.errors import UserError, some_of
from .dataset import Dataset, Record, open_data, true_boxes

REGISTERED = "a registered data set"


def open_registered(name: str) -> Dataset:
    """A data set that Detectron2 or the program registered, with tags from its boxes' classes."""
    metadata = MetadataCatalog.get(name)
    if metadata.get("dirname") and metadata.get("year"):  # The stock VOC loader drops `difficult`, or crashes.
        dataset = open_data(f"{metadata.dirname}:{metadata.split}")
        return replace(dataset, metadata=metadata.as_dict() | dataset.metadata)
    given = DatasetCatalog.get(name)  # COCO's loader sets the classes as it runs.
    classes = metadata.get("thing_classes")
    if not classes:
        raise UserError(f"The data set {name} needs `thing_classes` in its metadata.")
    records = []
    for index, record in enumerate(given):
        boxes = record.get("annotations", [])
        tags = record.get("tags", sorted({box["category_id"] for box in boxes if not box.get("difficult")}))
        if strange := {*tags, *(box["category_id"] for box in boxes)} - set(range(len(classes))):
            raise UserError(f"{name}: {record['file_name']} has class {some_of(strange)}, of {len(classes)} classes.")
        records.append({"image_id": index, **record, "tags": tags, "annotations": boxes})
    return Dataset(name, REGISTERED, list(classes), records, metadata.as_dict())


def with_tags_as_boxes(dataset: Dataset) -> Dataset:
    """For the stock mapper, which knows only boxes: each tag is one of the whole image, and it skips the true ones."""

    def convert(record: Record) -> Record:
        whole = {"bbox": [0, 0, record["width"], record["height"]], "bbox_mode": BoxMode.XYXY_ABS, "tag_only": True}
        hidden = [box | {"iscrowd": 1, "counts": not box.get("iscrowd")} for box in record["annotations"]]
        return record | {"annotations": hidden + [whole | {"category_id": tag} for tag in record["tags"]]}

    return replace(dataset, records=[convert(record) for record in dataset.records])


def is_ignored(box: dict[str, object]) -> bool:
    """Whether a true box counts neither way."""
    return bool(box.get("difficult") or (box.get("iscrowd") and not box.get("counts")))


class CocoFile(os.PathLike[str]):
    """A data set's `json_file`, written when first asked for. `COCOEvaluator` would write its own beside the data."""

    def __init__(self, dataset_name: str) -> None:
        self.dataset_name = dataset_name

    @cached_property
    def _folder(self) -> TemporaryDirectory[str]:
        records, classes = DatasetCatalog.get(self.dataset_name), MetadataCatalog.get(self.dataset_name).thing_classes
        boxes = [
            (record["image_id"], box, BoxMode.convert(list(box["bbox"]), box["bbox_mode"], BoxMode.XYWH_ABS))
            for record in records
            for box in true_boxes(record)
        ]
        content = {
            "info": {},
            "categories": [{"id": id, "name": name} for id, name in enumerate(classes)],
            "images": [
                {"id": each["image_id"], **{key: each.get(key) for key in ("width", "height")}} for each in records
            ],
            "annotations": [
                {"id": id, "image_id": image, "category_id": box["category_id"], "bbox": xywh}
                | {"area": xywh[2] * xywh[3], "iscrowd": int(is_ignored(box))}
                for id, (image, box, xywh) in enumerate(boxes, 1)
            ],
        }
        folder = TemporaryDirectory()
        Path(folder.name, "truth.json").write_text(json.dumps(content, default=float))
        return folder

    def __fspath__(self) -> str:
        return os.path.join(self._folder.name, "truth.json")

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return CocoFile, (self.dataset_name,)
