"""No image that is scored was trained on, under any name."""

import logging
from collections.abc import Sequence

import numpy as np
from detectron2.data import DatasetCatalog, MetadataCatalog
lazy from scipy.spatial import KDTree

from ..utils.digests import content_digest
from ..utils.errors import counted, some_of
from .catalog import narrow
from .check import Thumbnails
from .dataset import Record

logger = logging.getLogger(__name__)
# In levels of 255, between thumbnails. Saving an image again, or at another size, stays within these.
MEAN_DIFFERENCE, MAX_DIFFERENCE = 1.5, 8
MIN_CONTRAST = 8  # Flatter images look alike without being copies.


def _look_alike(first: np.ndarray, second: np.ndarray) -> bool:
    differences = np.abs(first.astype(int) - second)
    alike = differences.mean() <= MEAN_DIFFERENCE and differences.max() <= MAX_DIFFERENCE
    return bool(alike and first.std((0, 1)).max() >= MIN_CONTRAST)


def _coarse(records: list[Record], thumbnails: Thumbnails) -> np.ndarray:
    """(N, 48): the means of a 4x4 grid."""
    stack = np.stack([thumbnails[record["file_name"]] for record in records])
    return stack.reshape(len(stack), 4, -1, 4, stack.shape[2] // 4, 3).mean((2, 4), np.float32).reshape(len(stack), -1)


def find_copies(training: list[Record], scored: list[Record], thumbnails: Thumbnails) -> dict[str, str]:
    """The files of `scored` that have a training image's bytes, or its look and its tags; with that image's file."""
    if not training or not scored:
        return {}
    by_content = {content_digest(record["file_name"]): record["file_name"] for record in training}
    tree = KDTree(_coarse(training, thumbnails))
    _, neighbours = tree.query(_coarse(scored, thumbnails), k=3, p=1, distance_upper_bound=48 * MEAN_DIFFERENCE + 1)
    copies = {}
    for record, nearest in zip(scored, neighbours, strict=True):
        file = record["file_name"]
        candidates = (
            training[i]["file_name"] for i in nearest if i < len(training) and training[i]["tags"] == record["tags"]
        )
        alike = (other for other in candidates if _look_alike(thumbnails[file], thumbnails[other]))
        if original := by_content.get(content_digest(file)) or next(alike, None):
            copies[file] = original
    return copies


def describe_copies(copies: dict[str, str]) -> str:
    pairs = (file if file == original else f"{file} (as {original})" for file, original in copies.items())
    return f"training also has a copy of {counted(len(copies), 'image')}: {some_of(pairs, 3)}."


def leave_out_copies(
    training: Sequence[str], testing: Sequence[str], thumbnails: Thumbnails, keeps_protocol: bool
) -> tuple[str, ...]:
    """Take the training images out of registered test sets, and return those that have any image left.

    With `keeps_protocol`, a benchmark stays whole, and so does a set of training images, as CorLoc is measured on.
    """
    learnt, remaining = [*DatasetCatalog.get(name) for name in training], []
    for name in testing:
        records = DatasetCatalog.get(name)
        copies = find_copies(learnt, records, thumbnails)
        unseen = [record for record in records if record["file_name"] not in copies]
        if keeps_protocol and copies and (not unseen or MetadataCatalog.get(name).get("is_benchmark")):
            narrow(name, records, f"The model was trained on {len(copies)} of these {len(records)} images.")
        elif not unseen:
            logger.warning("%s is not scored on, since %s", name, describe_copies(copies))
            continue
        elif copies:
            logger.warning("%s: %s They are left out of the score.", name, describe_copies(copies))
            narrow(name, unseen, f"Left out, as copies of training images: {counted(len(copies), 'image')}.")
        remaining.append(name)
    return tuple(remaining)
