"""Which stages a run needs, and their order."""

import logging
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog
from detectron2.utils import comm

from weak_d2.checkpoint.run_folder import PSEUDO_BOXES, TEACHER, RunFolder
from weak_d2.cli.train import train
from weak_d2.data.dataset import Record
from weak_d2.engine.loading import load_model
from weak_d2.engine.method import method_of
from weak_d2.engine.training import complete_and_check
from weak_d2.utils.digests import content_digest
from weak_d2.utils.files import read_json, to_json
from weak_d2.utils.job import resumable
from weak_d2.utils.logs import quiet
from weak_d2.utils.outputs import OutputFolder

from ..data.given_boxes import is_boxed
from ..data.resolution import choose_long_side
from .advice import advise
from .cross_validation import Validated, as_scored, assign_folds, cross_validate, mean_ap, register_boxes
from .pseudo_boxes import Labeller, detect, run_stage
from .sources import boxed_before

logger = logging.getLogger(__name__)
GOOD_MAP = 65  # From tags alone, a teacher seldom does better.
LEAD = 5  # Points of mAP. The students gain about this when they are taken together.
DATA_NOTES = "weak_d2.data", "boicr_d2.data.given_boxes"


def _lacks_boxes(record: Record, classes: list[str]) -> set[str]:
    return {classes[tag] for tag in record["tags"]} - {box.label for box in record.get("given_boxes", ())}


def _train_teacher(teacher: CfgNode, side: int, seeding: list[Record], classes: list[str], folder: Path) -> Labeller:
    logger.info("The teacher learns from the tags.")
    cfg = teacher.clone()
    cfg.INPUT.MAX_SIZE_TEST = min(side, cfg.INPUT.MAX_SIZE_TEST)  # It then shares the student's features.
    if seeding:
        cfg.DATASETS.TRAIN_BOXES = (register_boxes("the boxes that seed the teacher", seeding, classes),)
        cfg.WEAK.CLASSES = classes
    trainer = run_stage(cfg, folder)
    return Labeller(trainer.cfg, trainer.model, cfg.BOICR.KEEP_SCORE)


def _prepare(planned: CfgNode, teacher: CfgNode, student: CfgNode, start: str, work: Path) -> dict[str, Any]:
    """What the student needs: boxes for the tags that lack them, and what cross-validation has found."""
    records, classes = [*DatasetCatalog.get(name) for name in planned.DATASETS.TRAIN], planned.WEAK.CLASSES
    boxed = [as_scored(record, classes) for record in records if is_boxed(record)]
    unboxed = [record for record in records if _lacks_boxes(record, classes)]
    plan, validated = dict[str, Any](images={}), None
    if boxed:
        complete_and_check(alone := student.clone(), keeps_protocol=False)
        if validated := cross_validate(alone, boxed, work):
            plan |= {"estimate": validated.estimate._asdict(), "threshold": validated.students.threshold}
    if not unboxed:
        return plan

    taught = {*record["tags"] for record in boxed} if validated else set()
    side = student.INPUT.MAX_SIZE_TEST or choose_long_side(records)
    rival, trial = None, list[int]()
    if start:
        cfg, model = load_model(method_of(teacher), start, ("MODEL.DEVICE", teacher.MODEL.DEVICE))
        rival = Labeller(cfg, model, cfg.BOICR.KEEP_SCORE)
        trial = _new_to(start, boxed)
    untaught = [name for tag, name in enumerate(classes) if tag not in taught and not (rival and rival.knows(name))]
    # Objects that need more pixels than the teacher's are too small for it.
    may_help = validated and validated.estimate.mean < GOOD_MAP and side <= teacher.INPUT.MAX_SIZE_TEST
    if untaught or (may_help and not rival):
        # Half of a person's boxes seed it, and the other half show whether it or the students label better.
        trial = np.flatnonzero(assign_folds(boxed, 2)).tolist() if validated else []
        seeding = [record for index, record in enumerate(boxed) if index not in trial]
        rival = _train_teacher(teacher, side, seeding, classes, Path(student.OUTPUT_DIR, TEACHER))

    theirs = {tag for tag, name in enumerate(classes) if rival and rival.knows(name)}
    if rival and validated and not _leads(rival, validated, boxed, trial, classes):
        theirs -= taught
    for labeller, wanted in ((rival, theirs), (validated and validated.students, taught - theirs)):
        for key, boxes in labeller.label(unboxed, classes, wanted).items() if labeller and wanted else ():
            plan["images"].setdefault(key, []).extend(boxes)
    return plan


def _new_to(model: str, boxed: list[Record]) -> list[int]:
    learnt = boxed_before(Path(model))
    return [index for index, record in enumerate(boxed) if content_digest(record["file_name"]) not in learnt]


def _leads(rival: Labeller, validated: Validated, boxed: list[Record], trial: list[int], classes: list[str]) -> bool:
    """Whether it does clearly better than the students, on images whose boxes neither has seen."""
    if not (records := [boxed[index] for index in trial]):
        return False
    own = mean_ap([found for found, _ in detect(rival.cfg, rival.model, records, classes)], records, classes)
    theirs = mean_ap([validated.found[index] for index in trial], records, classes)
    logger.info("On %d boxed images, it has %.0f mAP, and students of the boxes alone %.0f.", len(records), own, theirs)
    return own > theirs + LEAD


def train_in_stages(
    teacher: CfgNode, student: CfgNode, start: str, resume: bool, twice: bool, keeps_threshold: bool
) -> None:
    """The student's run is the folder's own. `start` is an earlier model, or empty."""
    run, output = RunFolder(student.OUTPUT_DIR), OutputFolder(student.OUTPUT_DIR)
    begun = comm.all_gather(run.begin_stages(resume))[0]
    if not begun:
        # Whatever would stop a later stage stops the first.
        complete_and_check(planned := teacher.clone(), keeps_protocol=False)
        with resumable(output, None) if comm.is_main_process() else nullcontext(), quiet(*DATA_NOTES):
            plan = _prepare(planned, teacher, student, start, output.unfinished)
            if comm.is_main_process():
                output.write_text(PSEUDO_BOXES, to_json(plan))
            comm.synchronize()
    plan = read_json(run.path / PSEUDO_BOXES)
    student.DATASETS.PSEUDO_BOXES = str(run.path / PSEUDO_BOXES)
    if plan.get("threshold") and not keeps_threshold:
        student.BOICR.KEEP_SCORE = round(plan["threshold"], 2)
    logger.info("The student learns from the boxes.")
    advice = partial(advise, plan.get("estimate"))
    with quiet(*() if begun else DATA_NOTES):
        train(student, begun, keeps_protocol=False, scores_by_second_model=twice, advise=advice)
