"""Remembering the boxes that a model wrote for correction, so that they do not come back as a person's."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from weak_d2.data.cache import cache_root
from weak_d2.data.dataset import Record, true_boxes, true_corners
from weak_d2.utils.digests import content_digest, digest
from weak_d2.utils.errors import reading
from weak_d2.utils.files import read_json, replacing, to_json, write_text
from weak_d2.utils.outputs import OutputFolder

MEMO, MEMOS = ".weak-d2-model-boxes.json", "model-boxes"
TOLERANCE = 1.01  # Pixels. Tools round corners, and differ by one on where VOC's start.
type NamedBoxes = list[tuple[str, list[float]]]


def remember(output: OutputFolder, boxes: dict[Path, NamedBoxes]) -> None:
    """Beside the images, and in the cache too, for the tools that export to a folder of their own."""
    memo = {content_digest(output.path / image): each for image, each in boxes.items()}
    output.write_text(MEMO, text := to_json(memo))
    with replacing(cache_root() / MEMOS / f"{digest(memo)}.json") as temporary:
        write_text(temporary, text)


def _same(first: NamedBoxes, second: NamedBoxes) -> bool:
    if not first or len(first) != len(second):
        return len(first) == len(second)
    (names, boxes), (other_names, others) = (map(np.array, zip(*each, strict=True)) for each in (first, second))
    alike = (names[:, None] == other_names) & (np.abs(boxes[:, None] - others).max(2) <= TOLERANCE)
    return bool(alike.any(0).all() and alike.any(1).all())


def find_uncorrected(records: Iterable[Record], classes: list[str], place: Path) -> set[str]:
    """The files whose boxes are still what a model wrote, and that nobody has marked as checked."""
    folders = [place.resolve(), *place.resolve().parents]
    files = [*(folder / MEMO for folder in folders), *(cache_root() / MEMOS).glob("*.json")]
    written: dict[str, list[NamedBoxes]] = {}
    for file in filter(Path.is_file, files):
        with reading(file, "a record of a model's boxes"):
            for image, boxes in read_json(file).items():
                written.setdefault(image, []).append(boxes)

    def is_unchanged(record: Record) -> bool:
        own = [(classes[box["category_id"]], true_corners(box)) for box in true_boxes(record)]
        return any(_same(own, each) for each in written.get(content_digest(record["file_name"]), ()))

    return {record["file_name"] for record in records if not record.get("checked") and is_unchanged(record)}
