"""The stages that find boxes for the images that have only tags."""

import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode
from detectron2.utils import comm
from torchvision.ops import box_iou

from weak_d2.checkpoint.run_folder import RunFolder
from weak_d2.data.dataset import Record
from weak_d2.engine.inference import Inference
from weak_d2.engine.method import method_of
from weak_d2.engine.trainer import Trainer
from weak_d2.engine.training import training_run
from weak_d2.ops.boxes import rounded
from weak_d2.utils.digests import content_digest
from weak_d2.utils.logs import quiet

from ..data.given_boxes import GivenBox, is_boxed
from ..evaluation.estimate import Estimate
from ..evaluation.evaluator import collect_truths, concatenate, read_output
from ..evaluation.labelling import Keep
from ..evaluation.metrics import Detections, Matches
from ..modeling.student.head import MeanOfHeads

logger = logging.getLogger(__name__)
DOUBTFUL = 0.3  # Of the threshold: a box from there up is too likely to be taught as background.
APART_IOU = 0.3
FOLD_STEPS, FEWEST_FOLD_STEPS = 0.25, 200  # As a share of the student's steps, and as a number.


def run_stage(cfg: CfgNode, folder: Path) -> Trainer:
    """Train, or go on with what an earlier attempt began. Nothing is scored."""
    cfg = cfg.clone()
    cfg.OUTPUT_DIR, cfg.DATASETS.TEST = str(folder), ()
    resume = comm.all_gather(RunFolder(folder).read_record() is not None)[0]
    with training_run(cfg, resume, keeps_protocol=False) as trainer:
        trainer.train()
    return trainer


def detect(cfg: CfgNode, model: Any, records: list[Record], classes: list[str]) -> list[tuple[Detections, Detections]]:
    """Each image's detections and best boxes, in every process. They are numbered by `classes`, not the model's."""
    inference, mapper = Inference(cfg, model.eval()), method_of(cfg).build_mapper(cfg, is_train=False)
    mapper.prepare(model, records)
    wanted = {name.casefold(): index for index, name in enumerate(classes)}
    numbers = np.array([wanted.get(name.casefold(), -1) for name in cfg.WEAK.CLASSES])

    def run(record: Record) -> tuple[Detections, ...]:
        renumbered = (
            each._replace(classes=numbers[each.classes]) for each in read_output(inference([mapper(record)])[0])
        )
        return tuple(
            each.select(np.isin(each.classes, record["tags"]) | (is_boxed(record) & (each.classes >= 0)))
            for each in renumbered
        )

    rank, processes = comm.get_rank(), comm.get_world_size()
    shares = comm.all_gather(list(inference.runtime.map(run, records[rank::processes], "Finding boxes")))
    return [shares[index % processes][index // processes] for index in range(len(records))]


def as_scored(record: Record, classes: list[str]) -> Record:
    """With the person's boxes as its true ones."""
    boxes = [
        {"bbox": corners, "bbox_mode": BoxMode.XYXY_ABS, "category_id": classes.index(label), "difficult": not is_sure}
        for corners, label, is_sure in record["given_boxes"]
        if label in classes
    ]
    return record | {"annotations": boxes, "tags": sorted({box["category_id"] for box in boxes})}


@dataclass
class Labeller:
    """A model, and how it does on the images with a person's boxes."""

    cfg: CfgNode
    model: Any
    matches: Matches | None

    @classmethod
    def tried(cls, cfg: CfgNode, model: Any, boxed: list[Record], classes: list[str]) -> Labeller:
        if not boxed:
            return cls(cfg, model, None)
        found = concatenate([each for each, _ in detect(cfg, model, boxed, classes)])
        return cls(cfg, model, Matches.of(found, collect_truths(boxed)))

    def merits(self, classes: list[str]) -> list[float]:
        """For each class: its AP; 0 if that is unknown; less if it does not know the class."""
        known = {name.casefold() for name in self.cfg.WEAK.CLASSES}
        aps = self.matches.box_ap(len(classes), False) if self.matches else [None] * len(classes)
        return [(ap or 0) if name.casefold() in known else -1 for name, ap in zip(classes, aps, strict=True)]

    def label(self, records: list[Record], classes: list[str], wanted: set[int]) -> list[list[GivenBox]]:
        """Boxes for those of each image's tags that are `wanted`."""
        keep = Keep.from_config(self.cfg)
        keep = keep._replace(score=(self.matches and self.matches.best_threshold()) or keep.score)
        records = [record | {"tags": sorted(wanted.intersection(record["tags"]))} for record in records]
        outputs = iter(detect(self.cfg, self.model, [each for each in records if each["tags"]], classes))
        return [_boxes(keep, *next(outputs), each["tags"], classes) if each["tags"] else [] for each in records]


def _boxes(keep: Keep, found: Detections, best: Detections, tags: list[int], classes: list[str]) -> list[GivenBox]:
    sure = keep._replace(tidy=True).labels(found, best, tags)
    others = found.select(np.isin(found.classes, tags) & (found.scores > DOUBTFUL * keep.score))
    overlaps = box_iou(torch.from_numpy(others.boxes), torch.from_numpy(sure.boxes)).numpy()
    others = others.select(~((overlaps > APART_IOU) & (others.classes[:, None] == sure.classes)).any(1))
    return [
        GivenBox(rounded(box), classes[label], each is sure)
        for each in (sure, others)
        for label, box in zip(each.classes, each.boxes, strict=True)
    ]


def _assign_folds(boxed: list[Record], count: int) -> list[int]:
    """In turn along the images sorted by their rarest class, so that each fold lacks only a part of every class."""
    images = np.bincount([*record["tags"] for record in boxed], minlength=1)
    keys = [
        (min(((images[tag], tag) for tag in each["tags"]), default=()), content_digest(each["file_name"]))
        for each in boxed
    ]
    return (np.argsort(sorted(range(len(boxed)), key=keys.__getitem__)) % count).tolist()


def cross_validate(cfg: CfgNode, boxed: list[Record], folder: Path) -> tuple[Labeller, Estimate] | None:
    """Students of a person's boxes alone, each tried on the images that it lacked. Together they label better.

    `cfg` is the student's, completed.
    """
    count, classes = min(cfg.BOICR.STUDENT.FOLDS, len(boxed)), cfg.WEAK.CLASSES
    folds = _assign_folds(boxed, max(count, 1))
    parts = [[each for each, own in zip(boxed, folds, strict=True) if own != fold] for fold in range(count)]
    if count < 2 or not all(any(each["annotations"] for each in part) for part in parts):
        return None
    cfg, heads, found = cfg.clone(), [], dict[int, tuple[Detections, Detections]]()
    steps = cfg.SOLVER.MAX_ITER
    cfg.SOLVER.MAX_ITER, cfg.SOLVER.WARMUP_ITERS = min(max(round(FOLD_STEPS * steps), FEWEST_FOLD_STEPS), steps), 0
    cfg.BOICR.STUDENT.VIEW_PATCHES = cfg.BOICR.STUDENT.VIEW_PATCHES * (count - 1) // count  # So the same views serve.
    cfg.MODEL.WEIGHTS = ""  # An earlier model may have learnt from these very boxes.
    for fold, part in enumerate(parts):
        logger.info("Cross-validation, %d of %d.", fold + 1, count)
        name = f"the boxes of fold {fold + 1}"
        DatasetCatalog.pop(name, None), MetadataCatalog.pop(name, None)
        DatasetCatalog.register(name, partial(list, part))
        MetadataCatalog.get(name).thing_classes = list(classes)
        cfg.DATASETS.TRAIN = cfg.DATASETS.TRAIN_BOXES = (name,)
        unseen = [index for index, own in enumerate(folds) if own == fold]
        with quiet("weak_d2", "boicr_d2"):
            model: Any = run_stage(cfg, folder / f"fold-{fold + 1}").model
            found |= zip(unseen, detect(cfg, model, [boxed[index] for index in unseen], classes), strict=True)
        heads.append(model.head)
    model.head = MeanOfHeads(heads)
    matches = Matches.of(concatenate([found[index][0] for index in range(len(boxed))]), collect_truths(boxed))
    return Labeller(cfg, model, matches), Estimate.of(matches, len(boxed))


def label_by_best(labellers: list[Labeller], records: list[Record], classes: list[str]) -> dict[str, list[GivenBox]]:
    """Each class by the model that does best on it, or the first of equals. The boxes are under each image's digest."""
    merits = np.array([each.merits(classes) for each in labellers])
    boxes: dict[str, list[GivenBox]] = {content_digest(record["file_name"]): [] for record in records}
    for index, labeller in enumerate(labellers):
        if wanted := set(np.flatnonzero((merits.argmax(0) == index) & (merits[index] >= 0)).tolist()):
            for record, own in zip(records, labeller.label(records, classes, wanted), strict=True):
                boxes[content_digest(record["file_name"])] += own
    return boxes
