"""Remembering the boxes that a model wrote for correction, so that they do not come back as a person's."""

from collections import defaultdict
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


def remember(output: OutputFolder, copies: Iterable[tuple[Path, Path, NamedBoxes]]) -> None:
    """Each copy's original and boxes: beside the images, and in the cache, for tools that export to another folder."""
    memo = {content_digest(output.path / copy): [content_digest(original), boxes] for copy, original, boxes in copies}
    output.write_text(MEMO, text := to_json(memo))
    with replacing(cache_root() / MEMOS / f"{digest(memo)}.json") as temporary:
        write_text(temporary, text)


def _same(first: NamedBoxes, second: NamedBoxes) -> bool:
    if not first or len(first) != len(second):
        return len(first) == len(second)
    (names, boxes), (other_names, others) = (map(np.array, zip(*each, strict=True)) for each in (first, second))
    alike = (names[:, None] == other_names) & (np.abs(boxes[:, None] - others).max(2) <= TOLERANCE)
    return bool(alike.any(0).all() and alike.any(1).all())


def memos_beside(place: Path) -> list[Path]:
    return [file for folder in (place.resolve(), *place.resolve().parents) if (file := folder / MEMO).is_file()]


class Memory:
    """What was remembered of the images at `place`."""

    def __init__(self, place: Path) -> None:
        self._originals: dict[str, str] = {}
        self._written: dict[str, list[NamedBoxes]] = defaultdict(list)
        beside = memos_beside(place)
        for file in (*beside, *(cache_root() / MEMOS).glob("*.json")):
            with reading(file, "a record of a model's boxes"):
                for image, (original, boxes) in read_json(file).items():
                    self._originals[image] = original
                    if boxes or file in beside:  # Elsewhere, a person too may have found nothing.
                        self._written[image].append(boxes)

    def original(self, record: Record) -> str | None:
        """The digest of the image that this is a copy of. That of a turned photo has other bytes."""
        return self._originals.get(content_digest(record["file_name"]))

    def is_uncorrected(self, record: Record, classes: list[str]) -> bool:
        own = [(classes[box["category_id"]], true_corners(box)) for box in true_boxes(record)]
        return not record.get("checked") and any(
            _same(own, each) for each in self._written[content_digest(record["file_name"])]
        )
