"""A training run from start to end, and scoring given weights: what `train_net.py` and the `train` verb do."""

import logging
from contextlib import ExitStack
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from torch import nn

from .cache import content_digest, digest
from .data.catalog import register_data
from .data.check import require_trainable
from .data.dataset import Record
from .errors import UserError, reading, some_of
from .evaluation import evaluate
from .files import safe_names, write_json
from .logs import logging_to_file
from .method import Method
from .model_file import (
    MODEL_FILE,
    Weights,
    build_new_model,
    build_with_weights,
    check_version,
    find_model_file,
    read_settings,
    read_weights,
    save_model,
)
from .parallel import in_parallel
from .pickles import read_torch_file
from .report import write_report
from .run_folder import INFERENCE, RunFolder
from .scores import Scores, Verdict
from .trainer import Trainer

logger = logging.getLogger(__name__)


def _read_given_weights(method: Method, cfg: CfgNode, path: Path) -> tuple[Weights, list[str]]:
    """The weights in a model file or a checkpoint, and their classes if it names them."""
    if path.suffix == ".safetensors":
        return read_weights(path), read_settings(path)["WEAK.CLASSES"]
    state = read_torch_file(path)
    with reading(path, "a checkpoint"):
        check_version(state.get("format_version", 0), path)
        return method.convert_weights(cfg, state.get("model", state)), state.get("classes", [])


def _register_and_load(method: Method, cfg: CfgNode, path: Path) -> nn.Module:
    """Register the data under the classes of the weights at `path`, and build the model that holds them."""
    weights, classes = _read_given_weights(method, cfg, path)
    if classes and cfg.WEAK.CLASSES not in ([], classes):
        raise UserError(f"WEAK.CLASSES differs from the classes of {path}: {some_of(classes)}.")
    cfg.WEAK.CLASSES = classes or cfg.WEAK.CLASSES
    register_data(cfg)
    return build_with_weights(cfg, weights, path)


def _score(method: Method, cfg: CfgNode, model: nn.Module, folder: Path) -> dict[str, Scores]:
    scores = {}
    names = safe_names(Path(dataset).name for dataset in cfg.DATASETS.TEST)
    for dataset, name in zip(cfg.DATASETS.TEST, names, strict=True):
        evaluator = evaluate(method, cfg, model, dataset, folder / name)
        if comm.is_main_process():
            scores[dataset] = evaluator.scores
            write_json(folder / name / "scores.json", evaluator.scores.as_json())
            print(f"\n{dataset}\n{evaluator.scores}\n", flush=True)
    return scores


def _review_training_tags(method: Method, cfg: CfgNode, model: nn.Module) -> list[Verdict]:
    if not cfg.WEAK.REVIEW_TRAINING_TAGS:
        return []
    cfg = cfg.clone()
    cfg.DATASETS.TEST, cfg.DATASETS.PROPOSAL_FILES_TEST = cfg.DATASETS.TRAIN, cfg.DATASETS.PROPOSAL_FILES_TRAIN
    evaluators = [evaluate(method, cfg, model, dataset) for dataset in cfg.DATASETS.TEST]
    return [verdict for each in evaluators if comm.is_main_process() for verdict in each.scores.verdicts]


def _digest_data(method: Method, cfg: CfgNode, records: list[Record]) -> str:
    contents = in_parallel(content_digest, [record["file_name"] for record in records], "Reading images")
    return digest(list(zip(contents, (method.what_is_learnt(cfg, record) for record in records), strict=True)))


def train(method: Method, cfg: CfgNode, resume: bool = False) -> dict[str, Scores]:
    """Train, save, score on `DATASETS.TEST` and write the report. The main process gets the scores."""
    folder, is_main = RunFolder(cfg.OUTPUT_DIR), comm.is_main_process()
    folder.refuse_misuse(resume)
    if not cfg.DATASETS.TRAIN:
        raise UserError("DATASETS.TRAIN names no data.")
    if cfg.SOLVER.IMS_PER_BATCH % comm.get_world_size():
        raise UserError(f"SOLVER.IMS_PER_BATCH must be a multiple of the {comm.get_world_size()} processes.")
    cfg.SEED = comm.all_gather(folder.seed(cfg))[0]
    seed_all_rng(cfg.SEED)
    model = _register_and_load(method, cfg, find_model_file(cfg.MODEL.WEIGHTS)) if cfg.MODEL.WEIGHTS else None
    if model is None:
        register_data(cfg)
    require_trainable(cfg, method.one_tag_per_image)
    records = [record for name in cfg.DATASETS.TRAIN for record in method.load_records(cfg, name, is_train=True)]
    for name in cfg.DATASETS.TEST:  # What would stop the scoring must do so now, not after the training.
        method.load_records(cfg, name, is_train=False)
        method.evaluator(name)
    data_digest = _digest_data(method, cfg, records)
    if resume:
        folder.check_same_run(cfg, data_digest)

    with ExitStack() as stack:
        if is_main:
            stack.enter_context(folder.locked())
        origin, checkpoint = folder.read_last_checkpoint() or (folder.path, None)
        if checkpoint:
            model = build_with_weights(cfg, checkpoint.pop("model"), origin)
        elif model is None:
            model = build_new_model(cfg)
        if is_main:
            folder.begin(cfg, data_digest, from_scratch=not checkpoint)
            stack.enter_context(logging_to_file(folder.path / "log.txt"))
        if resume:
            logger.info("Resuming after step %d.", checkpoint["steps_done"] if checkpoint else 0)
        logger.info(
            "Training on %d images for %d steps, on the %s.", len(records), cfg.SOLVER.MAX_ITER, cfg.MODEL.DEVICE
        )
        Trainer(cfg, method, model, records, checkpoint).train()
        model.zero_grad()
        if is_main:
            save_model(model, cfg, folder.path / MODEL_FILE)
        scores = _score(method, cfg, model, folder.path / INFERENCE)
        write_report(method, cfg, model, scores, _review_training_tags(method, cfg, model))
        logger.info("The model is %s; the report is %s.", folder.path / MODEL_FILE, folder.path / "report.html")
    return scores


def evaluate_only(method: Method, cfg: CfgNode) -> dict[str, Scores]:
    """Score `MODEL.WEIGHTS`, or else the model in `OUTPUT_DIR`, on `DATASETS.TEST`."""
    if not cfg.MODEL.WEIGHTS and not Path(cfg.OUTPUT_DIR, MODEL_FILE).exists():
        raise UserError(f"Nothing to evaluate: MODEL.WEIGHTS is empty, and {cfg.OUTPUT_DIR} holds no model.")
    if not cfg.DATASETS.TEST:
        raise UserError("DATASETS.TEST names no data.")
    cfg.DATASETS.TRAIN = ()
    weights, folder = find_model_file(cfg.MODEL.WEIGHTS or cfg.OUTPUT_DIR), Path(cfg.OUTPUT_DIR, INFERENCE)
    if weights.resolve() != Path(cfg.OUTPUT_DIR, MODEL_FILE).resolve():  # Leave the run's own results as they are.
        folder /= f"{weights.stem}-{content_digest(str(weights))[:8]}"
    return _score(method, cfg, _register_and_load(method, cfg, weights), folder)
