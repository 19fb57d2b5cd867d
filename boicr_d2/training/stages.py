"""Which stages a run needs, and their order."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog
from detectron2.utils import comm

from weak_d2.checkpoint.run_folder import PSEUDO_BOXES, TEACHER, RunFolder
from weak_d2.cli.train import train
from weak_d2.data.dataset import Record
from weak_d2.engine.loading import load_model
from weak_d2.engine.method import method_of
from weak_d2.engine.training import complete_and_check
from weak_d2.utils.files import read_json, to_json
from weak_d2.utils.job import resumable
from weak_d2.utils.logs import quiet
from weak_d2.utils.outputs import OutputFolder

from ..data.given_boxes import is_boxed
from ..data.resolution import choose_long_side
from .advice import advise
from .pseudo_boxes import Labeller, as_scored, cross_validate, label_by_best, run_stage

logger = logging.getLogger(__name__)
DATA_NOTES = "weak_d2.data", "boicr_d2.data.given_boxes"


def _lacks_boxes(record: Record, classes: list[str]) -> set[str]:
    return {classes[tag] for tag in record["tags"]} - {box.label for box in record.get("given_boxes", ())}


def _prepare(planned: CfgNode, teacher: CfgNode, student: CfgNode, start: str, work: Path) -> dict[str, Any]:
    """What the student needs: boxes for the tags that lack them, a threshold, and what to tell the user."""
    records, classes = [*DatasetCatalog.get(name) for name in planned.DATASETS.TRAIN], planned.WEAK.CLASSES
    boxed = [as_scored(record, classes) for record in records if is_boxed(record)]
    unboxed = [record for record in records if _lacks_boxes(record, classes)]
    taught = {classes[tag] for record in boxed for tag in record["tags"]}
    labellers, plan = [], dict[str, Any](images={})

    if start and unboxed:
        labellers.append(Labeller.tried(*load_model(method_of(teacher), start, _on_device(teacher)), boxed, classes))
    known = {*taught, *(name for each in labellers for name in each.cfg.WEAK.CLASSES)}
    side = student.INPUT.MAX_SIZE_TEST or choose_long_side(records)
    # Objects that need more pixels than the teacher's are too small for it.
    may_help = not start and side <= teacher.INPUT.MAX_SIZE_TEST
    if unboxed and (may_help or set(classes) - known):
        logger.info("The teacher learns from the tags.")
        teacher = teacher.clone()
        teacher.INPUT.MAX_SIZE_TEST = min(side, teacher.INPUT.MAX_SIZE_TEST)  # The two then share their features.
        trainer = run_stage(teacher, Path(student.OUTPUT_DIR, TEACHER))
        labellers.append(Labeller.tried(trainer.cfg, trainer.model, boxed, classes))

    if boxed:
        complete_and_check(alone := student.clone(), keeps_protocol=False)
        if validated := cross_validate(alone, boxed, work):
            students, estimate = validated
            labellers.append(students)
            plan |= {
                "estimate": estimate._asdict(),
                "threshold": students.matches and students.matches.best_threshold(),
            }
    if unboxed and labellers:
        plan["images"] = label_by_best(labellers, unboxed, classes)
    return plan


def _on_device(cfg: CfgNode) -> Sequence[str]:
    return "MODEL.DEVICE", cfg.MODEL.DEVICE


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
