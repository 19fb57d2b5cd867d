"""The only way by which boxes reach training: `DATASETS.TRAIN_BOXES`, a person's, and `DATASETS.PSEUDO_BOXES`.

They go into a record's `given_boxes`, each a `GivenBox`.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from weak_d2.data.catalog import open_named, raise_problems
from weak_d2.data.dataset import Dataset, Record, true_boxes, true_corners
from weak_d2.data.names import KEPT, parse_name
from weak_d2.data.stock import REGISTERED, is_ignored
from weak_d2.utils.digests import content_digest
from weak_d2.utils.errors import UserError, counted, reading, some_of
from weak_d2.utils.files import read_json

from .model_boxes import Memory

logger = logging.getLogger(__name__)


class GivenBox(NamedTuple):
    corners: list[float]
    label: str  # A name in casefold, since classes are numbered, and spelt, later.
    confidence: float  # A person's is 1. At 0, what lies there is taught neither as the class nor as background.
    teaches_extent: bool = True  # Otherwise it teaches only that the class is there.


def is_boxed(record: Record) -> bool:
    """Whether a person has gone over it."""
    return "boxed_by_person" in record


def tags_without_boxes(record: Record, classes: list[str]) -> set[str]:
    return {classes[tag].casefold() for tag in record["tags"]} - {box.label for box in record.get("given_boxes", ())}


def _open_corrected(name: str) -> Dataset:
    dataset = open_named(name)
    raise_problems(name, dataset.problems)
    if not any(map(true_boxes, dataset.records)):
        raise UserError(f"{name} is given for its boxes, but has none.")
    if dataset.format == REGISTERED:
        return dataset
    memory = Memory(parse_name(name).path)
    uncorrected = {each["file_name"] for each in dataset.records if memory.is_uncorrected(each, dataset.classes)}
    advice = "Correct them, or where they are right, tick 'boxes checked' in labelme or move a corner by two pixels."
    if len(uncorrected) == len(dataset.records):
        raise UserError(f"{name}: every image's boxes are still as a model wrote them. {advice}")
    if uncorrected:
        names = some_of(sorted(Path(file).name for file in uncorrected), 3)
        logger.warning(
            "%s: the boxes of %s are still a model's, so are not used: %s.",
            name,
            counted(len(uncorrected), "image"),
            names,
        )
    corrected = (record for record in dataset.records if record["file_name"] not in uncorrected)
    return replace(dataset, records=[record | {"original": memory.original(record)} for record in corrected])


def add_persons_boxes(datasets: list[Dataset], names: Sequence[str]) -> list[Dataset]:
    """Images are matched by content, and the others join the first data set. Of two versions, the later counts."""
    sources = [_open_corrected(name) for name in names]
    spellings = {label.casefold(): label for each in reversed([*datasets, *sources]) for label in each.classes}
    known = dict.fromkeys(label.casefold() for each in [*datasets, *sources] for label in each.classes)
    classes = [spellings[label] for label in known]
    tagged = {label.casefold() for each in datasets for label in each.classes}
    if new := [label for label in classes if label.casefold() not in tagged]:  # Perhaps mistyped.
        logger.warning("The boxes bring classes that %s lacks: %s.", datasets[0].name, some_of(new))
    records = [*each.with_classes(classes).records for each in sources]
    boxed = {record.get("original") or content_digest(record["file_name"]): record for record in records}
    ever_boxed = {box["category_id"] for record in boxed.values() for box in true_boxes(record)}
    copies = {content_digest(record["file_name"]): key for key, record in boxed.items()}

    def key_of(record: Record) -> str:
        return copies.get(own := content_digest(record["file_name"]), own)

    def with_boxes(record: Record) -> Record:
        if (source := boxed.get(key_of(record))) is None:
            return record
        boxes = true_boxes(source)
        # A person may have boxed only some of the classes. The tags of the others still hold.
        tags = sorted({*source["tags"], *(tag for tag in record["tags"] if tag not in ever_boxed)})
        given = [
            GivenBox(true_corners(box), classes[box["category_id"]].casefold(), 1.0 - is_ignored(box)) for box in boxes
        ]
        return record | {"tags": tags, "given_boxes": given, "boxed_by_person": True}

    # Data that is itself among the boxes brings nothing else: its uncorrected images have only a model's tags.
    first, *rest = (replace(each, records=[]) if each.name in names else each for each in datasets)
    first, *rest = (each.with_classes(classes) for each in (first, *rest))
    present = {key_of(record) for each in (first, *rest) for record in each.records}
    added = [record | {"image_id": f"boxed-{key}"} for key, record in boxed.items() if key not in present]
    first = replace(first, records=first.records + added)
    return [replace(each, records=[*map(with_boxes, each.records)]) for each in (first, *rest)]


def add_pseudo_boxes(datasets: list[Dataset], file: Path) -> list[Dataset]:
    """The file has a list of `GivenBox`es under each image's digest. Only those of tags without boxes are taken.

    It may have other ones for `DATA#kept`.
    """
    with reading(file, "pseudo-boxes"):
        content = read_json(file)
        images = content[KEPT if KEPT in content and datasets[0].name.endswith(KEPT) else "images"]
        found = {key: [GivenBox(*box) for box in boxes] for key, boxes in images.items()}

    def with_boxes(record: Record, classes: list[str]) -> Record:
        given, wanted = record.get("given_boxes", []), tags_without_boxes(record, classes)
        more = [box for box in found.get(content_digest(record["file_name"]), ()) if box.label in wanted]
        return record | {"given_boxes": given + more}

    return [replace(each, records=[with_boxes(record, each.classes) for record in each.records]) for each in datasets]
