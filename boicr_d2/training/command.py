"""From the arguments of `boicr train` to its stages' configs."""

from argparse import Namespace
from functools import partial
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm

from weak_d2.checkpoint.model_file import find_model_file, read_config
from weak_d2.checkpoint.run_folder import SOURCES
from weak_d2.cli.train import choose_data, configure, train
from weak_d2.config.loading import read_own_settings
from weak_d2.config.settings import apply_overrides, apply_settings
from weak_d2.data.dataset import TRAINING_SPLITS, with_split
from weak_d2.data.names import absolute_name, locate
from weak_d2.engine.launch import launch
from weak_d2.engine.method import Method
from weak_d2.utils.errors import UserError
from weak_d2.utils.files import to_json
from weak_d2.utils.outputs import OutputFolder

from ..compatibility import is_student
from .advice import advise
from .sources import earlier_sources
from .stages import train_in_stages


def _student_config(teacher: CfgNode, args: Namespace, start: Path | None) -> CfgNode:
    student = teacher.clone()
    apply_settings(student, read_own_settings(teacher.BOICR.STUDENT.CONFIG), teacher.BOICR.STUDENT.CONFIG)
    apply_overrides(student, args.overrides)
    student.DATASETS = teacher.DATASETS.clone()
    student.OUTPUT_DIR, student.MODEL.WEIGHTS = teacher.OUTPUT_DIR, ""
    if not (student.INPUT.MAX_SIZE_TEST or student.DATASETS.TRAIN_BOXES):
        student.INPUT.MAX_SIZE_TEST = teacher.INPUT.MAX_SIZE_TEST
    if start:
        stored, wanted = read_config(start).settings, student.MODEL
        if (stored["MODEL.META_ARCHITECTURE"], stored["MODEL.TIMM.NAME"]) == (
            wanted.META_ARCHITECTURE,
            wanted.TIMM.NAME,
        ):
            student.MODEL.WEIGHTS = str(start)
    return student


def _work(stages: partial[None], output: Path, sources: object) -> None:
    stages()
    if comm.is_main_process():
        OutputFolder(output).write_text(SOURCES, to_json(sources) + "\n")


def run_train(method: Method, args: Namespace) -> int:
    if args.data and len(args.overrides) % 2 and not locate(args.data) and args.data.isupper():  # A KEY, not DATA.
        args.data, args.overrides = None, [args.data, *args.overrides]
    start = args.start and find_model_file(args.start)
    data, earlier_boxes = earlier_sources(start) if start else (None, [])
    data = args.data or data
    given = [absolute_name(with_split(name, TRAINING_SPLITS) or name) for name in args.boxes]
    boxes = [*(name for name in earlier_boxes if name not in given), *given]
    if not (data or boxes):
        raise UserError("Give DATA with tags, or --boxes, or both.")
    cfg = configure(method, args)
    boxes = [*cfg.DATASETS.TRAIN_BOXES, *boxes]
    cfg.DATASETS.TRAIN_BOXES = tuple(boxes)
    # Cross-validation on the boxes says more than held-out tags would.
    twice = choose_data(method, cfg, data or boxes[0], args.val, may_hold_out=not boxes)
    if cfg.BOICR.STUDENT.CONFIG and not is_student(cfg):
        keeps_threshold = "BOICR.KEEP_SCORE" in args.overrides
        student = _student_config(cfg, args, start)
        stages = partial(train_in_stages, cfg, student, str(start or ""), args.resume, twice, keeps_threshold)
    else:
        cfg.MODEL.WEIGHTS = str(start or cfg.MODEL.WEIGHTS)
        stages = partial(
            train, cfg, args.resume, keeps_protocol=False, scores_by_second_model=twice, advise=partial(advise, None)
        )
    sources = {"data": data and absolute_name(data), "boxes": boxes}
    return launch(partial(_work, stages, args.output, sources), on_gpu=cfg.MODEL.DEVICE != "cpu")
