"""From the arguments of `boicr train` to its stages' configs."""

import logging
import math
from argparse import Namespace
from functools import partial
from pathlib import Path

from detectron2.config import CfgNode

from weak_d2.checkpoint.model_file import find_model_file, read_config
from weak_d2.cli.train import choose_data, configure, train
from weak_d2.config.loading import read_own_settings
from weak_d2.config.settings import Settings, apply_overrides, apply_settings, flatten
from weak_d2.data.dataset import TRAINING_SPLITS, with_split
from weak_d2.data.names import absolute_name, locate, parse_name
from weak_d2.engine.launch import launch
from weak_d2.engine.method import Method
from weak_d2.utils.errors import UserError

from ..compatibility import is_student
from ..data.model_boxes import memos_beside
from ..modeling import Student
from .advice import advise
from .sources import Sources
from .stages import train_in_stages

logger = logging.getLogger(__name__)


def _boxes_to_learn(name: str) -> str:
    """Data with splits keeps its test images out of training. Those of a folder from `label` only suit a format."""
    if not memos_beside(parse_name(name).path) and (part := with_split(name, TRAINING_SPLITS)):
        logger.info("Learning from the boxes of %s.", part)
        name = part
    return absolute_name(name)


def _gather_sources(args: Namespace, start: Path | None) -> Sources:
    """What the command gives, and for the rest what the earlier run had."""
    earlier = Sources.beside(start).still_there() if start else Sources()
    if start and not (earlier.data or earlier.boxes):
        logger.info("What %s learnt from is not known, so the new model learns only from what is given.", start)
    data, overrides = args.data, args.overrides
    if data and len(overrides) % 2 and not locate(data) and data.isupper():  # A KEY, not DATA.
        data, overrides = None, [data, *overrides]
    given = [*map(_boxes_to_learn, args.boxes)]
    config = args.config and (str(Path(args.config).absolute()) if Path(args.config).is_file() else args.config)
    return Sources(
        data=data or earlier.data,
        val=args.val or earlier.val,
        config=config or earlier.config,
        boxes=(*(name for name in earlier.boxes if name not in given), *given),
        overrides=(*earlier.overrides, *overrides),
    )


def _shorten(cfg: CfgNode) -> None:
    solver, student = cfg.SOLVER, cfg.BOICR.STUDENT
    solver.EPOCHS *= student.SHORT_SHARE
    solver.ITER_RANGE = tuple(math.ceil(steps * student.SHORT_SHARE) for steps in solver.ITER_RANGE)
    student.VIEW_PATCHES = round(student.VIEW_PATCHES * student.SHORT_SHARE)


def _student_config(teacher: CfgNode, overrides: tuple[str, ...], start: Path | None, stored: Settings) -> CfgNode:
    """`stored` are the settings of `start`, an earlier model."""
    student = teacher.clone()
    apply_settings(student, read_own_settings(teacher.BOICR.STUDENT.CONFIG), teacher.BOICR.STUDENT.CONFIG)
    # Someone who has just corrected a few images is waiting; and given long, it learns a teacher's mistakes.
    if start or not teacher.DATASETS.TRAIN_BOXES:
        _shorten(student)
    apply_overrides(student, overrides)
    student.DATASETS, student.OUTPUT_DIR, student.MODEL.WEIGHTS = teacher.DATASETS.clone(), teacher.OUTPUT_DIR, ""
    if not (student.INPUT.MAX_SIZE_TEST or student.DATASETS.TRAIN_BOXES):
        student.INPUT.MAX_SIZE_TEST = teacher.INPUT.MAX_SIZE_TEST
    if all(stored.get(key) == flatten(student)[key] for key in ("MODEL.META_ARCHITECTURE", "MODEL.TIMM.NAME")):
        student.MODEL.WEIGHTS = str(start)
    return student


def _train_alone(cfg: CfgNode, resume: bool, twice: bool, sources: Sources) -> None:
    train(cfg, resume, keeps_protocol=False, scores_by_second_model=twice, advise=partial(advise, None))
    sources.write(cfg)


def run_train(method: Method, args: Namespace) -> int:
    start = args.start and find_model_file(args.start)
    sources = _gather_sources(args, start)
    args.config, args.overrides = sources.config, sources.overrides
    cfg = configure(method, args)
    cfg.DATASETS.TRAIN_BOXES = boxes = (*cfg.DATASETS.TRAIN_BOXES, *sources.boxes)
    if not (sources.data or boxes):
        raise UserError("Give DATA with tags, or --boxes, or both.")
    # Cross-validation on boxes says more than held-out tags would, and an earlier model may know any image.
    twice = choose_data(method, cfg, sources.data or boxes[0], sources.val, may_hold_out=not (boxes or start))
    if sources.data and (name := absolute_name(cfg.DATASETS.TRAIN[0])) in boxes:
        cfg.DATASETS.TRAIN = (name,)
    sources = sources._replace(
        data=sources.data and absolute_name(sources.data), val=sources.val and absolute_name(sources.val)
    )
    stored = read_config(start).settings if start else {}
    follows_student = stored.get("MODEL.META_ARCHITECTURE") == Student.__name__
    if cfg.BOICR.STUDENT.CONFIG and not is_student(cfg) and (boxes or follows_student or cfg.BOICR.STUDENT.FROM_TAGS):
        student = _student_config(cfg, sources.overrides, start, stored)
        work = partial(train_in_stages, cfg, student, start, args.resume, twice, sources)
    else:
        cfg.MODEL.WEIGHTS = str(start or cfg.MODEL.WEIGHTS)
        work = partial(_train_alone, cfg, args.resume, twice, sources)
    return launch(work, on_gpu=cfg.MODEL.DEVICE.startswith("cuda"))
