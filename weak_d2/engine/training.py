"""A training run with its checks and its folder, and scoring given weights."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import nn

from ..checkpoint.checkpointer import list_checkpoints
from ..checkpoint.model_file import MODEL_FILE
from ..checkpoint.run_folder import INFERENCE, LOG, RunFolder
from ..checkpoint.weights import StoredWeights, load_all, misfits
from ..data.check import require_trainable
from ..data.copies import leave_out_copies
from ..evaluation.evaluator import Evaluator
from ..modeling.build import build_blank_model, build_model
from ..utils.digests import content_digest, digest
from ..utils.errors import UserError
from ..utils.logs import logging_to_file
from ..utils.parallel import in_parallel
from .inference import evaluate
from .loading import check_config, read_given_weights, require_same_classes, upgraded_settings
from .method import method_of
from .setup import register_for_model, set_pixel_statistics
from .trainer import Trainer, result_folder

logger = logging.getLogger(__name__)


def complete_and_check(cfg: CfgNode, keeps_protocol: bool, known_classes: Sequence[str] = ()) -> str:
    """Register the data. Whatever would stop training or scoring does so now. Returns a digest of what is learnt."""
    if not cfg.DATASETS.TRAIN:
        raise UserError("DATASETS.TRAIN names no data.")
    if cfg.SOLVER.IMS_PER_BATCH % comm.get_world_size():
        raise UserError(f"SOLVER.IMS_PER_BATCH must be a multiple of the {comm.get_world_size()} processes.")
    register_for_model(cfg, known_classes)
    method = method_of(cfg)
    thumbnails = require_trainable(cfg.DATASETS.TRAIN, cfg.DATASETS.TEST, cfg.WEAK.CLASSES, method.one_tag_per_image)
    cfg.DATASETS.TEST = leave_out_copies(cfg.DATASETS.TRAIN, cfg.DATASETS.TEST, thumbnails, keeps_protocol)
    for name in cfg.DATASETS.TEST:
        method.load_records(cfg, name, is_train=False)
        method.build_evaluator(cfg, name)
    records = [*method.load_records(cfg, name, is_train=True) for name in cfg.DATASETS.TRAIN]
    contents = in_parallel(content_digest, [record["file_name"] for record in records], "Reading images")
    return digest(list(zip(contents, (method.training_targets(cfg, record) for record in records), strict=True)))


def _build_model_for(cfg: CfgNode, given: StoredWeights | None) -> nn.Module:
    """Pretrained weights are fetched only if they are not about to be replaced."""
    if list_checkpoints(cfg.OUTPUT_DIR):
        return build_blank_model(cfg)
    if (
        given
        and given.classes in ([], cfg.WEAK.CLASSES)
        and not misfits(blank := build_blank_model(cfg), given.tensors)
    ):
        return blank
    return build_model(cfg)


@contextmanager
def training_run(cfg: CfgNode, resume: bool, keeps_protocol: bool) -> Iterator[Trainer]:
    """A trainer that is ready to `train`, with its folder held. `keeps_protocol` is `leave_out_copies`'s."""
    cfg = Trainer.auto_scale_workers(cfg.clone(), comm.get_world_size())
    folder, is_main = RunFolder(cfg.OUTPUT_DIR), comm.is_main_process()
    check_config(cfg)
    folder.refuse_misuse(resume)
    cfg.SEED = comm.all_gather(folder.seed(cfg.SEED))[0]
    record = folder.read_record() if resume else None
    given = read_given_weights(cfg, cfg.MODEL.WEIGHTS) if cfg.MODEL.WEIGHTS else None
    set_pixel_statistics(cfg, record.config.settings if record else given and given.settings)
    data_digest = complete_and_check(cfg, keeps_protocol, given.classes if given else ())
    if record:
        folder.check_same_run(cfg, data_digest, upgraded_settings(method_of(cfg), record.config))

    with ExitStack() as stack:
        if is_main:
            stack.enter_context(folder.locked())
        torch.manual_seed(cfg.SEED)
        model = _build_model_for(cfg, given)
        if is_main:
            folder.begin(cfg, data_digest, resume)
            stack.enter_context(logging_to_file(folder.path / LOG))
        trainer = Trainer(cfg, model)
        trainer.resume_or_load(resume)
        if resume:
            logger.info("Resuming after step %d.", trainer.start_iter)
        images = len(trainer.data_loader.records)
        logger.info("Training on %d images for %d steps, on the %s.", images, cfg.SOLVER.MAX_ITER, cfg.MODEL.DEVICE)
        yield trainer


def evaluate_only(cfg: CfgNode) -> list[Evaluator]:
    """Score `MODEL.WEIGHTS`, or else the model in `OUTPUT_DIR`, on each of `DATASETS.TEST`."""
    own_model, run = Path(cfg.OUTPUT_DIR, MODEL_FILE), RunFolder(cfg.OUTPUT_DIR)
    if not cfg.MODEL.WEIGHTS and not own_model.exists():
        raise UserError(f"Nothing to evaluate: MODEL.WEIGHTS is empty, and {cfg.OUTPUT_DIR} holds no model.")
    if not cfg.DATASETS.TEST:
        raise UserError("DATASETS.TEST names no data.")
    check_config(cfg)
    run.adopt_format_1_files()
    run.require_own_results()
    given, folder = read_given_weights(cfg, cfg.MODEL.WEIGHTS or own_model), run.path / INFERENCE
    if given.path.resolve() != own_model.resolve():  # Leave the run's own results as they are.
        folder /= f"{given.path.stem}-{content_digest(given.path)[:8]}"
    cfg.DATASETS.TRAIN, cfg.WEAK.CLASSES = (), cfg.WEAK.CLASSES or given.classes
    if given.classes:
        require_same_classes(cfg, given.classes, given.path)
    set_pixel_statistics(cfg, given.settings)
    register_for_model(cfg)
    model = load_all(build_blank_model(cfg), given.tensors, given.path)
    return [evaluate(cfg, model, name, result_folder(cfg, name, folder), given.path) for name in cfg.DATASETS.TEST]
