"""Everything that would spoil a training run, found before it starts."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from detectron2.data import DatasetCatalog
from PIL import Image

from ..utils.errors import UserError, some_of
from ..utils.parallel import in_parallel
from .catalog import raise_problems
from .dataset import Record
from .images import read_image

logger = logging.getLogger(__name__)
THUMBNAIL_SIDE = 16
type Thumbnails = dict[str, np.ndarray]


def inspect_images(records: list[Record]) -> tuple[Thumbnails, list[str]]:
    """Decode every image. Returns a thumbnail of each by its file, and a problem for each that has none."""

    def decode(file: str) -> np.ndarray | str:
        try:
            image = read_image(file, 8 * THUMBNAIL_SIDE)[0]
        except UserError as error:
            return str(error)
        return np.asarray(image.resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BILINEAR))

    files = list(dict.fromkeys(record["file_name"] for record in records))
    results = dict(zip(files, in_parallel(decode, files, "Checking images"), strict=True))
    thumbnails = {file: result for file, result in results.items() if not isinstance(result, str)}
    return thumbnails, [result for result in results.values() if isinstance(result, str)]


def _count_tags(records: list[Record]) -> Counter[int]:
    return Counter(tag for record in records for tag in record["tags"])


def count_images(records: list[Record], classes: list[str]) -> dict[str, Any]:
    tags, boxes = _count_tags(records), Counter(box["category_id"] for each in records for box in each["annotations"])
    return {
        "images": len(records),
        "untagged": sum(not record["tags"] for record in records),
        "boxes": boxes.total(),
        "images_per_class": {name: tags[index] for index, name in enumerate(classes)},
        "boxes_per_class": {name: boxes[index] for index, name in enumerate(classes)},
    }


def review_tags(classes: list[str], records: list[Record], one_tag_per_image: bool) -> tuple[list[str], list[str]]:
    """The problems that rule out training on these tags, and notes on what will be learnt badly."""
    counts = _count_tags(records)
    if not counts:
        return ["No image has a tag. Give a folder per class, or a table of files and tags."], []
    unseen = [name for index, name in enumerate(classes) if not counts[index]]
    notes = [f"No training image is tagged {some_of(unseen)}, so that is not learnt or scored."] if unseen else []
    if one_tag_per_image:
        only = classes[next(iter(counts))]
        problems = [f"{only!r} is the only class, and a classifier needs two or more."] * (len(counts) == 1)
        for record in records:
            if len(record["tags"]) != 1:
                tags = some_of(classes[tag] for tag in record["tags"]) or "none"
                problems.append(f"{record['file_name']} needs exactly one class, but has {tags}.")
        return problems, notes
    boxed = {label for record in records for _, label, *_ in record.get("given_boxes", ())}
    everywhere = [
        name for index, name in enumerate(classes) if counts[index] == len(records) and name.casefold() not in boxed
    ]
    advice = (
        f"Every image is tagged {some_of(everywhere)}, so nothing shows what that is not. "
        "Add images without it, or give --boxes."
    )
    if len(everywhere) == len(counts):
        return [advice], notes
    return [], notes + [advice] * bool(everywhere)


def require_trainable(
    training: Sequence[str], testing: Sequence[str], classes: list[str], one_tag_per_image: bool
) -> Thumbnails:
    """Check registered data sets, down to decoding every image."""
    records = [*DatasetCatalog.get(name) for name in training]
    problems, notes = review_tags(classes, records, one_tag_per_image)
    if any(record.get("unlabelled") for record in records):
        problems.append("The labels of this split are not public, so it cannot be trained on.")
    thumbnails, broken = inspect_images(records + [*DatasetCatalog.get(name) for name in testing])
    raise_problems(" + ".join(training), problems + broken)
    for note in notes:
        logger.warning(note)
    return thumbnails
