"""Measuring a student on a person's few boxes."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from weak_d2.data.dataset import Record
from weak_d2.evaluation.scores import mean_of_known
from weak_d2.modeling.vit import ALL_FROZEN
from weak_d2.utils.digests import content_digest
from weak_d2.utils.logs import quiet

from ..evaluation.estimate import Estimate
from ..evaluation.evaluator import collect_truths, concatenate
from ..evaluation.metrics import Detections, Matches
from ..modeling.student.head import MeanOfHeads
from .pseudo_boxes import Labeller, detect, run_stage

logger = logging.getLogger(__name__)
FOLD_STEPS, FEWEST_FOLD_STEPS = 0.25, 100  # As a share of the student's steps, and as a number.


def as_scored(record: Record, classes: list[str]) -> Record:
    """With the person's boxes as its true ones."""
    classes = [name.casefold() for name in classes]
    boxes = [
        {
            "bbox": corners,
            "bbox_mode": BoxMode.XYXY_ABS,
            "category_id": classes.index(label),
            "difficult": not confidence,
        }
        for corners, label, confidence, _ in record["given_boxes"]
        if label in classes
    ]
    return record | {"annotations": boxes, "tags": sorted({box["category_id"] for box in boxes})}


def register_boxes(name: str, records: list[Record], classes: list[str]) -> str:
    for catalog in (DatasetCatalog, MetadataCatalog):
        catalog.pop(name, None)
    DatasetCatalog.register(name, partial(list, records))
    MetadataCatalog.get(name).thing_classes = list(classes)
    return name


def mean_ap(found: Sequence[Detections], boxed: list[Record], classes: list[str]) -> float:
    return mean_of_known(Matches.of(concatenate([*found]), collect_truths(boxed)).box_ap(len(classes), False)) or 0


def assign_folds(boxed: list[Record], count: int) -> list[int]:
    """In turn along the images sorted by their rarest class, so that each fold lacks only a part of every class."""
    images = np.bincount([*record["tags"] for record in boxed], minlength=1)
    keys = [
        (min(((images[tag], tag) for tag in each["tags"]), default=()), content_digest(each["file_name"]))
        for each in boxed
    ]
    return (np.argsort(sorted(range(len(boxed)), key=keys.__getitem__)) % count).tolist()


class Validated(NamedTuple):
    students: Labeller
    found: list[Detections]  # In each boxed image, by the student that lacked it.
    estimate: Estimate


def cross_validate(cfg: CfgNode, boxed: list[Record], folder: Path) -> Validated | None:
    """Students of a person's boxes alone, each tried on the images that it lacked. Together they label better.

    `cfg` is the student's, completed.
    """
    count, classes = min(cfg.BOICR.STUDENT.FOLDS, len(boxed)), cfg.WEAK.CLASSES
    folds = assign_folds(boxed, max(count, 1))
    parts = [[each for each, own in zip(boxed, folds, strict=True) if own != fold] for fold in range(count)]
    if count < 2 or not all(any(each["annotations"] for each in part) for part in parts):
        return None
    cfg, heads, found = cfg.clone(), [], dict[int, tuple[Detections, Detections]]()
    steps = cfg.SOLVER.MAX_ITER
    cfg.SOLVER.MAX_ITER, cfg.SOLVER.WARMUP_ITERS = min(max(round(FOLD_STEPS * steps), FEWEST_FOLD_STEPS), steps), 0
    cfg.BOICR.STUDENT.VIEW_PATCHES = cfg.BOICR.STUDENT.VIEW_PATCHES * (count - 1) // count  # So the same views serve.
    cfg.MODEL.BACKBONE.FREEZE_AT, cfg.BOICR.CACHE_FEATURES = ALL_FROZEN, True  # Their heads will share one backbone.
    cfg.MODEL.WEIGHTS = ""  # An earlier model may have learnt from these very boxes.
    for fold, part in enumerate(parts):
        logger.info("Cross-validation, %d of %d.", fold + 1, count)
        cfg.DATASETS.TRAIN = cfg.DATASETS.TRAIN_BOXES = (
            register_boxes(f"the boxes of fold {fold + 1}", part, classes),
        )
        unseen = [index for index, own in enumerate(folds) if own == fold]
        with quiet("weak_d2", "boicr_d2"):
            model: Any = run_stage(cfg, folder / f"fold-{fold + 1}").model
            found |= zip(unseen, detect(cfg, model, [boxed[index] for index in unseen], classes), strict=True)
        heads.append(model.head)
    model.head = MeanOfHeads(heads)
    unseen_found = [found[index][0] for index in range(len(boxed))]
    matches = Matches.of(concatenate(unseen_found), collect_truths(boxed))
    # Of extents they know only what the person's boxes say, and less well than the student will.
    students = Labeller(cfg, model, matches.best_threshold() or cfg.BOICR.KEEP_SCORE, teaches_extents=False)
    estimate = Estimate.of(matches, len(boxed)).for_more(count / (count - 1), steps / cfg.SOLVER.MAX_ITER)
    return Validated(students, unseen_found, estimate)
