"""Which stages a run needs, and their order."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm

from weak_d2.checkpoint.run_folder import RunFolder
from weak_d2.cli.train import SCORED_RUN, train
from weak_d2.data.catalog import training_records
from weak_d2.data.dataset import Record
from weak_d2.data.names import KEPT
from weak_d2.engine.loading import check_config, load_model
from weak_d2.engine.method import method_of
from weak_d2.engine.training import complete_and_check
from weak_d2.utils.digests import content_digest
from weak_d2.utils.files import read_json, to_json
from weak_d2.utils.job import resumable
from weak_d2.utils.logs import quiet
from weak_d2.utils.outputs import OutputFolder

from ..data.given_boxes import is_boxed, tags_without_boxes
from ..data.resolution import choose_long_side
from .advice import advise
from .cross_validation import Validated, as_scored, assign_folds, cross_validate, mean_ap, register_boxes
from .pseudo_boxes import Labeller, detect, run_stage
from .sources import Sources

logger = logging.getLogger(__name__)
TEACHER, PSEUDO_BOXES = "teacher", "pseudo_boxes.json"
GOOD_MAP = 65  # From tags alone, a teacher seldom does better.
LEAD = 5  # Points of mAP. The students gain about this when they are taken together.
DATA_NOTES = "weak_d2.data", "boicr_d2.data.given_boxes"


class Stages:
    """All that comes before the student. `planned` is the teacher's config, completed, with its data registered."""

    def __init__(
        self, planned: CfgNode, teacher: CfgNode, student: CfgNode, start: Path | None, teacher_folder: Path
    ) -> None:
        self.teacher_folder = teacher_folder
        self.teacher, self.student, self.start, self.classes = teacher, student, start, planned.WEAK.CLASSES
        records = training_records(planned)
        self.boxed = [as_scored(record, self.classes) for record in records if is_boxed(record)]
        self.unboxed = [record for record in records if tags_without_boxes(record, self.classes)]
        self.side = student.INPUT.MAX_SIZE_TEST or choose_long_side(records)

    def run(self, work: Path) -> dict[str, Any]:
        """The content of `PSEUDO_BOXES`."""
        validated = None
        if self.boxed:
            complete_and_check(completed := self.student.clone(), keeps_protocol=False)
            validated = cross_validate(completed, self.boxed, work)
        found = (
            {"estimate": validated.estimate._asdict(), "threshold": validated.students.threshold} if validated else {}
        )
        return found | {"images": self._label(validated) if self.unboxed else {}}

    def _label(self, validated: Validated | None) -> dict[str, list[Any]]:
        taught = {*record["tags"] for record in self.boxed if validated}
        rival, trial = self._find_rival(validated, taught)
        theirs = {tag for tag, name in enumerate(self.classes) if rival and rival.knows(name)}
        if rival and validated and not self._leads(rival, validated, trial):
            theirs -= taught
        images: dict[str, list[Any]] = {}
        for labeller, wanted in ((rival, theirs), (validated and validated.students, taught - theirs)):
            for key, boxes in labeller.label(self.unboxed, self.classes, wanted).items() if labeller and wanted else ():
                images.setdefault(key, []).extend(boxes)
        return images

    def _find_rival(self, validated: Validated | None, taught: set[int]) -> tuple[Labeller | None, list[int]]:
        """A labeller besides the students, if one is needed or may help; and the boxed images that are new to it."""
        untaught = [name for tag, name in enumerate(self.classes) if tag not in taught]
        if self.start:
            cfg, model = load_model(method_of(self.teacher), self.start, ("MODEL.DEVICE", self.teacher.MODEL.DEVICE))
            if all(map((earlier := Labeller(cfg, model, cfg.BOICR.KEEP_SCORE)).knows, untaught)):
                seen = Sources.beside(self.start).boxed_images
                return earlier, [
                    i for i, each in enumerate(self.boxed) if content_digest(each["file_name"]) not in seen
                ]
        # Objects that need more pixels than the teacher's are too small for it.
        may_help = validated and validated.estimate.mean < GOOD_MAP and self.side <= self.teacher.INPUT.MAX_SIZE_TEST
        if not (untaught or may_help):
            return None, []
        # Half of a person's boxes seed it, and the other half show whether it or the students label better.
        trial = np.flatnonzero(assign_folds(self.boxed, 2)).tolist() if validated else []
        return self._train_teacher([each for index, each in enumerate(self.boxed) if index not in trial]), trial

    def _train_teacher(self, seeding: list[Record]) -> Labeller:
        logger.info("The teacher learns from the tags.")
        cfg = self.teacher.clone()
        cfg.INPUT.MAX_SIZE_TEST = min(self.side, cfg.INPUT.MAX_SIZE_TEST)  # It then shares the student's features.
        if any(record["annotations"] for record in seeding):
            cfg.DATASETS.TRAIN_BOXES = (register_boxes("the boxes that seed the teacher", seeding, self.classes),)
            cfg.WEAK.CLASSES = self.classes
        trainer = run_stage(cfg, self.teacher_folder)
        return Labeller(trainer.cfg, trainer.model, cfg.BOICR.KEEP_SCORE)

    def _leads(self, rival: Labeller, validated: Validated, trial: list[int]) -> bool:
        if not (records := [self.boxed[index] for index in trial]):
            return False
        own = mean_ap(
            [found for found, _ in detect(rival.cfg, rival.model, records, self.classes)], records, self.classes
        )
        theirs = mean_ap([validated.found[index] for index in trial], records, self.classes)
        message = "On %d boxed images that are new to both, the %s has %.0f mAP, and students of the boxes alone %.0f."
        logger.info(message, len(records), "earlier model" if self.start else "teacher", own, theirs)
        return own > theirs + LEAD


def _label_without_held_out(teacher: CfgNode, student: CfgNode, classes: list[str], work: Path) -> dict[str, Any]:
    """For the student that is scored on the held-out images, which must owe them nothing."""
    teacher = teacher.clone()
    teacher.DATASETS.TRAIN, teacher.WEAK.CLASSES = (teacher.DATASETS.TRAIN[0] + KEPT,), classes
    complete_and_check(planned := teacher.clone(), keeps_protocol=False)
    return Stages(planned, teacher, student, None, Path(student.OUTPUT_DIR, TEACHER, SCORED_RUN)).run(work)["images"]


def train_in_stages(
    teacher: CfgNode, student: CfgNode, start: Path | None, resume: bool, twice: bool, sources: Sources
) -> None:
    """The student's run is the folder's own. `start` is an earlier model."""
    run, output = RunFolder(student.OUTPUT_DIR), OutputFolder(student.OUTPUT_DIR)
    begun = comm.all_gather(run.refuse_misuse_by_stages(resume))[0]
    if not begun:
        # Whatever would stop a later stage stops the first.
        for cfg in (teacher, student):
            check_config(cfg)
        complete_and_check(planned := teacher.clone(), keeps_protocol=False)
        with resumable(output, None), quiet(*DATA_NOTES):
            sources.write(planned)
            content = Stages(planned, teacher, student, start, run.path / TEACHER).run(output.unfinished)
            if twice:
                content[KEPT] = _label_without_held_out(teacher, student, planned.WEAK.CLASSES, output.unfinished)
            if comm.is_main_process():
                output.write_text(PSEUDO_BOXES, to_json(content))
            comm.synchronize()
    student.DATASETS.PSEUDO_BOXES = str(run.path / PSEUDO_BOXES)
    content = read_json(run.path / PSEUDO_BOXES)
    if "threshold" in content and "BOICR.KEEP_SCORE" not in sources.overrides:
        student.BOICR.KEEP_SCORE = round(content["threshold"], 2)
    logger.info("The student learns from the boxes.")
    advice = partial(advise, content.get("estimate"))
    with quiet(*() if begun else DATA_NOTES):
        train(student, begun, keeps_protocol=False, scores_by_second_model=twice, advise=advice)
