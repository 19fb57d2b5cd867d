"""The `train` verb, and the whole run that it and `train_net.py` carry out."""

import logging
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..checkpoint.model_file import MODEL_FILE
from ..checkpoint.run_folder import REPORT, RunFolder
from ..config.checks import check_shared_config
from ..data.dataset import SCORING_SPLITS, TRAINING_SPLITS, open_data, with_split
from ..data.hold_out import HoldOut
from ..data.names import HELD_OUT, KEPT
from ..engine.inference import evaluate
from ..engine.launch import launch
from ..engine.loading import continue_stored_run, load_config
from ..engine.method import Method
from ..engine.predictor import Predictor
from ..engine.trainer import Trainer, result_folder
from ..engine.training import training_run
from ..evaluation.evaluator import Evaluator
from ..evaluation.scores import ImageResult, Scores
from ..report.page import write_report
from ..utils.files import to_json
from ..utils.outputs import OutputFolder
from .eval import scoring_data

logger = logging.getLogger(__name__)
SCORED_RUN = "without-held-out"


def print_results(datasets: tuple[str, ...], evaluators: list[Evaluator]) -> dict[str, Scores]:
    """Only the main process has any."""
    results = {name: each.scores for name, each in zip(datasets, evaluators, strict=True) if comm.is_main_process()}
    for name, scores in results.items():
        print(f"\n{name}\n{scores}\n", flush=True)
    return results


def _review_training_tags(trainer: Trainer) -> list[ImageResult]:
    if not trainer.cfg.WEAK.REVIEW_TRAINING_TAGS:
        return []
    cfg = trainer.cfg.clone()
    cfg.DATASETS.TEST, cfg.DATASETS.PROPOSAL_FILES_TEST = cfg.DATASETS.TRAIN, cfg.DATASETS.PROPOSAL_FILES_TRAIN
    evaluators = [evaluate(cfg, trainer.model, dataset) for dataset in cfg.DATASETS.TEST]
    return [*each.scores.images for each in evaluators if comm.is_main_process()]


def _train_without_held_out(cfg: CfgNode, classes: list[str]) -> Trainer:
    """The same recipe once more, in a folder inside the run's, for a score that the model of all images cannot give."""
    (data,), kept_model, second = cfg.DATASETS.TRAIN, Path(cfg.OUTPUT_DIR, MODEL_FILE), cfg.clone()
    second.DATASETS.TRAIN, second.DATASETS.TEST, second.WEAK.CLASSES = (data + KEPT,), (data + HELD_OUT,), classes
    second.OUTPUT_DIR = str(Path(cfg.OUTPUT_DIR, SCORED_RUN))
    logger.info("%s is ready. Training once more, without the held-out images, to score on them.", kept_model)
    resume = RunFolder(second.OUTPUT_DIR).read_record() is not None
    with training_run(second, comm.all_gather(resume)[0], keeps_protocol=False) as trainer:
        trainer.train()
    for name, evaluator in (
        zip(trainer.cfg.DATASETS.TEST, trainer.evaluators, strict=True) if comm.is_main_process() else ()
    ):
        evaluator.scores.note = (
            f"These scores are those of {SCORED_RUN}/{MODEL_FILE}, whose training left these images out. "
            f"{MODEL_FILE} learnt from them too, by the same recipe. {evaluator.scores.note}"
        ).strip()
        OutputFolder(result_folder(cfg, name)).write_text("scores.json", to_json(evaluator.scores.as_json()) + "\n")
    return trainer


def train(
    cfg: CfgNode,
    resume: bool,
    *,
    keeps_protocol: bool,
    scores_by_second_model: bool = False,
    advise: Callable[[CfgNode, dict[str, Scores]], list[str]] | None = None,
) -> None:
    """Train, save, score and write the report. `advise` gives its first lines, which are the command's last."""
    with training_run(cfg, resume, keeps_protocol) as trainer:
        trainer.train()
        scored = _train_without_held_out(cfg, trainer.cfg.WEAK.CLASSES) if scores_by_second_model else trainer
        results = print_results(scored.cfg.DATASETS.TEST, scored.evaluators)
        reviewed = _review_training_tags(scored)
        advice = advise(trainer.cfg, results) if advise else []
        if comm.is_main_process():
            write_report(trainer.cfg, Predictor(scored.cfg, scored.model), results, reviewed, advice)
        folder = Path(cfg.OUTPUT_DIR)
        logger.info("The model is %s; the report is %s.", folder / MODEL_FILE, folder / REPORT)
        for line in advice:
            logger.info("%s", line)


def _can_hold_out(method: Method, data: str, hold_out: HoldOut) -> bool:
    if not hold_out.share:
        return False
    count = len(open_data(data + HELD_OUT, hold_out, has_negatives=not method.one_tag_per_image).records)
    if count:
        logger.info("No validation set: holding out %d images to score on. WEAK.HOLD_OUT 0 trains on all.", count)
    else:
        logger.info("No validation set, and too few images to hold any out: the model will not be scored.")
    return bool(count)


def configure(method: Method, args: Namespace) -> CfgNode:
    cfg = load_config(method, args.config or args.default_config, args.overrides)
    cfg.OUTPUT_DIR = str(args.output)
    if args.resume:
        continue_stored_run(cfg, args.overrides)
    check_shared_config(cfg)
    return cfg


def choose_data(method: Method, cfg: CfgNode, data: str, val: str | None, may_hold_out: bool = True) -> bool:
    """Set what is learnt from and what is scored. Returns whether the score needs a second model."""
    training = with_split(data, TRAINING_SPLITS) or data
    validation = scoring_data(val) if val else training != data and with_split(data, SCORING_SPLITS)
    hold_out = HoldOut(cfg.WEAK.HOLD_OUT, cfg.WEAK.HOLD_OUT_BY)
    holds_out = may_hold_out and not validation and _can_hold_out(method, training, hold_out)
    twice = holds_out and cfg.WEAK.LEARN_HELD_OUT
    if holds_out and not twice:
        training, validation = training + KEPT, training + HELD_OUT
    cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = (training,), (validation,) if validation else ()
    return twice


def run_train(method: Method, args: Namespace) -> int:
    cfg = configure(method, args)
    twice = choose_data(method, cfg, args.data, args.val)
    work = partial(train, cfg, args.resume, keeps_protocol=False, scores_by_second_model=twice)
    return launch(work, on_gpu=cfg.MODEL.DEVICE.startswith("cuda"))
