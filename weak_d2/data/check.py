"""Everything that would spoil a training run, found before it starts."""

import logging
from collections import Counter

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog
from tabulate import tabulate

from ..errors import UserError, some_of
from ..images import read_image
from ..parallel import in_parallel
from .catalog import raise_problems
from .dataset import Dataset, Record

logger = logging.getLogger(__name__)


def broken_images(records: list[Record]) -> list[str]:
    def decode(record: Record) -> str:
        try:
            read_image(record["file_name"], 32)
        except UserError as error:
            return str(error)
        return ""

    return [problem for problem in in_parallel(decode, records, "Checking images") if problem]


def _count_tags(records: list[Record]) -> Counter[int]:
    return Counter(tag for record in records for tag in record["tags"])


def review_tags(classes: list[str], records: list[Record], one_tag_per_image: bool) -> tuple[list[str], list[str]]:
    """The problems that rule out training on these tags, and notes on what will be learnt badly."""
    counts = _count_tags(records)
    if not counts:
        return ["No image has a tag. Give a folder per class, or a table of files and tags."], []
    unseen = [name for index, name in enumerate(classes) if not counts[index]]
    if one_tag_per_image:
        problems = [f"The class {name!r} has no training image." for name in unseen]
        if len(classes) == 1:
            problems.append(f"{classes[0]!r} is the only class, and a classifier needs two or more.")
        for record in records:
            if len(record["tags"]) != 1:
                tags = some_of(classes[tag] for tag in record["tags"]) or "none"
                problems.append(f"{record['file_name']} needs exactly one class, but has {tags}.")
        return problems, []
    everywhere = [name for index, name in enumerate(classes) if counts[index] == len(records)]
    advice = f"Every image is tagged {some_of(everywhere)}, so nothing shows what that is not. Add images without it."
    notes = [f"No image is tagged {some_of(unseen)}, so that cannot be learnt."] if unseen else []
    if len(everywhere) == len(counts):
        return [advice], notes
    return [], notes + [advice] * bool(everywhere)


def summarise(dataset: Dataset) -> str:
    tags = _count_tags(dataset.records)
    boxes = Counter(box["category_id"] for record in dataset.records for box in record["annotations"])
    untagged = sum(not record["tags"] for record in dataset.records)
    rows = [[name, tags[index], *([boxes[index]] if boxes else [])] for index, name in enumerate(dataset.classes)]
    table = tabulate(rows, ["class", "images", "boxes (for scoring only)"], disable_numparse=[0]) if rows else ""
    head = f"{len(dataset.records)} images, {untagged} of them without a tag; {len(dataset.classes)} classes"
    return f"{dataset.name}: read as {dataset.format}.\n{head}.\n\n{table}\n"


def require_trainable(cfg: CfgNode, one_tag_per_image: bool) -> None:
    """Check the registered data of `cfg`, down to decoding every image."""
    training, testing = (
        [r for name in names for r in DatasetCatalog.get(name)] for names in (cfg.DATASETS.TRAIN, cfg.DATASETS.TEST)
    )
    problems, notes = review_tags(cfg.WEAK.CLASSES, training, one_tag_per_image)
    if any(record.get("unlabelled") for record in training):
        problems.append("The labels of this split are not public, so it cannot be trained on.")
    distinct = list({record["file_name"]: record for record in training + testing}.values())
    raise_problems(" + ".join(cfg.DATASETS.TRAIN), problems + broken_images(distinct))
    for note in notes:
        logger.warning(note)
