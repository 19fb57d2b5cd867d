"""`DefaultTrainer`, made exactly resumable, and given gradient accumulation, bfloat16 and CPU processes."""

import logging
from collections import OrderedDict
from collections.abc import Generator, Iterable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any
from weakref import proxy

import torch
from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer, HookBase, TrainerBase, hooks
from detectron2.evaluation import DatasetEvaluator, verify_results
from detectron2.evaluation.testing import flatten_results_dict
from detectron2.utils import comm
from detectron2.utils.events import EventWriter, JSONWriter, TensorboardXWriter
from torch import nn

from ..checkpoint.checkpointer import Checkpointer
from ..checkpoint.model_file import MODEL_FILE, read_training_images, save_model
from ..checkpoint.run_folder import INFERENCE, METRICS, RunFolder
from ..config.checks import UNSUPPORTED_BY_LOADER, refuse_if_set
from ..data.loaders import TrainLoader
from ..data.mapper import Inputs
from ..evaluation.evaluator import Evaluator
from ..modeling.build import build_model
from ..utils.digests import image_key
from ..utils.errors import UserError
from ..utils.files import safe_names
from ..utils.outputs import OutputFolder, refuse_links
from ..utils.runtime import Runtime
from . import solver
from .hooks import Checkpointing, PeriodicCall, ProgressBar, RescaleMomentum
from .inference import Inference, build_test_loader
from .loading import check_config
from .method import method_of
from .train_loop import LOG_PERIOD, AccumulatingTrainer

logger = logging.getLogger(__name__)


def result_folder(cfg: CfgNode, dataset: str, below: Path | None = None) -> Path:
    """A folder of its own for each of `DATASETS.TEST`."""
    datasets = list(dict.fromkeys([*cfg.DATASETS.TEST, dataset]))
    name = safe_names(Path(each).name for each in datasets)[datasets.index(dataset)]
    return (below or Path(cfg.OUTPUT_DIR, INFERENCE)) / name


class Trainer(DefaultTrainer):
    """For a config that `register_data` has completed. It ends by writing the model file, and scoring the model."""

    def __init__(self, cfg: CfgNode, model: nn.Module | None = None) -> None:
        TrainerBase.__init__(self)  # `DefaultTrainer` cannot wrap a model for several CPU processes.
        self.cfg = cfg = self.auto_scale_workers(cfg, comm.get_world_size())
        check_config(cfg)
        method = method_of(cfg)
        if model is None:
            model = self.build_model(cfg)
        optimizer = self.build_optimizer(cfg, model)
        self._trainer = AccumulatingTrainer(
            model,
            self.build_train_loader(cfg),
            optimizer,
            wrapper=method.wrap_model(cfg, model),
            runtime=Runtime.from_config(cfg),
            images_per_pass=cfg.SOLVER.IMS_PER_PASS,
            clip=solver.build_clip(cfg),
            seed=cfg.SEED,
            images_train_apart=method.images_train_apart(cfg),
        )
        try:
            self.scheduler = self.build_lr_scheduler(cfg, optimizer)
        except ValueError as error:
            raise UserError(f"SOLVER: {error}") from error
        state = {"optimizer": optimizer, "scheduler": self.scheduler, "trainer": proxy(self)}
        self.checkpointer = Checkpointer(model, cfg, partial(method.convert_weights, cfg), **state)
        self.start_iter, self.max_iter = 0, cfg.SOLVER.MAX_ITER
        self.while_training = ExitStack()  # What a hook enters here is left when the steps end, however they end.
        self.evaluators: list[DatasetEvaluator] = []  # Those of the last `train`, one for each test set.
        self.register_hooks(self.build_hooks())

    def resume_or_load(self, resume: bool = True) -> None:
        self.start_iter = self.checkpointer.resume_or_load(self.cfg.MODEL.WEIGHTS, resume=resume).get("steps_done", 0)

    def state_dict(self) -> dict[str, Any]:
        """The step and the hooks' states. The optimiser and the scheduler are stored beside this."""
        return TrainerBase.state_dict(self)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        TrainerBase.load_state_dict(self, state)

    @classmethod
    def build_model(cls, cfg: CfgNode) -> nn.Module:
        return build_model(cfg)

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
        return solver.build_optimizer(cfg, model)

    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> Iterable[list[Inputs]]:
        refuse_if_set(cfg, UNSUPPORTED_BY_LOADER, "weak-d2's loader")
        method = method_of(cfg)
        records = [*method.load_records(cfg, name, is_train=True) for name in cfg.DATASETS.TRAIN]
        return TrainLoader(
            [record for record in records if record["tags"] or not cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS],
            method.build_mapper(cfg, is_train=True),
            batch_size=cfg.SOLVER.IMS_PER_BATCH,
            seed=cfg.SEED,
            workers=cfg.DATALOADER.NUM_WORKERS,
            pin_memory=cfg.MODEL.DEVICE.startswith("cuda"),
        )

    @classmethod
    def build_test_loader(cls, cfg: CfgNode, dataset_name: str) -> Iterable[list[Inputs]]:
        return build_test_loader(cfg, dataset_name)

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> DatasetEvaluator:
        return method_of(cfg).build_evaluator(cfg, dataset_name, result_folder(cfg, dataset_name))

    def build_writers(self) -> list[EventWriter]:
        folder = Path(self.cfg.OUTPUT_DIR)
        folder.mkdir(parents=True, exist_ok=True)
        refuse_links(folder / METRICS)
        return [JSONWriter(str(folder / METRICS)), TensorboardXWriter(str(folder))]

    def build_hooks(self) -> list[HookBase | None]:
        settings = self.cfg.SOLVER
        return [
            RescaleMomentum(settings.STEPS, settings.GAMMA) if settings.RESCALE_MOMENTUM else None,
            hooks.LRScheduler(),
            ProgressBar(),
            Checkpointing(
                period=settings.CHECKPOINT_PERIOD, minutes=settings.CHECKPOINT_MINUTES, keep=settings.CHECKPOINTS_KEPT
            ),
            PeriodicCall(self.cfg.TEST.EVAL_PERIOD, self._validate),
            hooks.PeriodicWriter(self.build_writers(), LOG_PERIOD) if comm.is_main_process() else None,
        ]

    def train(self) -> Any:
        """Returns what `test` does."""
        cfg, loader, folder = self.cfg, self.data_loader, RunFolder(self.cfg.OUTPUT_DIR)
        if not self.start_iter and folder.has_weights():
            raise UserError(f"{folder.path} holds an earlier run, which this one would replace. Choose another folder.")
        inherited = read_training_images(cfg.MODEL.WEIGHTS)
        if comm.is_main_process():
            folder.adopt_format_1_files()
            OutputFolder(cfg.OUTPUT_DIR).require_writable([MODEL_FILE])
        if isinstance(loader, TrainLoader):
            loader.first_step = self.start_iter
            loader.prepare(self.model)
        with self.while_training as stack:
            stack.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
            torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
            if isinstance(self._trainer.batches, Generator):
                stack.enter_context(closing(self._trainer.batches))
            TrainerBase.train(self, self.start_iter, self.max_iter)
        self.model.zero_grad()
        if comm.is_main_process():
            records = loader.records if isinstance(loader, TrainLoader) else []
            save_model(self.model, cfg, inherited | {image_key(record["file_name"]) for record in records})
        self.evaluators = [self.build_evaluator(cfg, name) for name in cfg.DATASETS.TEST]
        for evaluator in self.evaluators:
            if isinstance(evaluator, Evaluator):
                evaluator.learnt = inherited
        results = self.test(cfg, self.model, self.evaluators)
        if cfg.TEST.EXPECTED_RESULTS and comm.is_main_process():
            verify_results(cfg, results)
        return results

    @classmethod
    def test(cls, cfg: CfgNode, model: nn.Module, evaluators: Any = None) -> Any:
        """Each test set's results by its name; for a single one, its results."""
        if evaluators is None:
            evaluators = [cls.build_evaluator(cfg, name) for name in cfg.DATASETS.TEST]
        elif isinstance(evaluators, DatasetEvaluator):
            evaluators = [evaluators]
        results = OrderedDict(
            (name, Inference(cfg, model).on_dataset(cls.build_test_loader(cfg, name), evaluator))
            for name, evaluator in zip(cfg.DATASETS.TEST, evaluators, strict=True)
        )
        return next(iter(results.values())) if len(results) == 1 else results

    def _validate(self) -> None:
        figures = flatten_results_dict(self.test(self.cfg, self.model))
        self.storage.put_scalars(**figures, smoothing_hint=False)
        if summary := {name: round(value, 1) for name, value in figures.items() if is_summary(name)}:
            logger.info("Step %d: %s", self.iter + 1, summary)


def is_summary(name: str) -> bool:
    """Whether a logged name is a score over all classes, such as `bbox/mAP`, and not one like `bbox/AP-cat`."""
    _, task, figure = name.replace("classification/", "bbox/").rpartition("bbox/")
    return bool(task) and "-" not in figure
