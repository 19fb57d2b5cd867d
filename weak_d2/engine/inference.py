"""Running a model over a data set."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.evaluation import DatasetEvaluator, inference_context
from torch import nn

from ..checkpoint.model_file import read_training_images
from ..data.loaders import TestLoader
from ..data.mapper import Inputs
from ..evaluation.evaluator import Evaluator
from ..modeling.folding import with_norms_folded
from ..utils.runtime import Runtime
from .method import method_of


class Inference:
    """A model as it runs at test: in its method's wrappers and its precision, without gradients."""

    def __init__(self, cfg: CfgNode, model: nn.Module) -> None:
        self.model = model
        self.runtime = Runtime.from_config(cfg)
        self._wrapper = method_of(cfg).wrap_model(cfg, with_norms_folded(model))

    @torch.no_grad()
    def __call__(self, batch: list[Inputs]) -> list[dict[str, Any]]:
        with self.runtime.autocast():
            return self._wrapper(batch)

    def on_dataset(self, loader: Iterable[list[Inputs]], evaluator: DatasetEvaluator) -> Any:
        """Like Detectron2's `inference_on_dataset`. With our own loader, it can run an image on each thread."""
        load: Callable[[Any], list[Inputs]] = list
        items: Iterable[Any] = loader
        runtime = self.runtime._replace(image_per_thread=False)
        if isinstance(loader, TestLoader):
            loader.prepare(self.model)
            if self.runtime.image_per_thread:
                load, items, runtime = loader.load, loader.share, self.runtime

        def process(item: Any) -> None:
            batch = load(item)
            evaluator.process(batch, self(batch))

        evaluator.reset()
        with inference_context(self.model):
            for _ in runtime.map(process, items, "Predicting"):
                pass
        return evaluator.evaluate() or {}


def build_test_loader(cfg: CfgNode, dataset: str) -> TestLoader:
    method = method_of(cfg)
    records = method.load_records(cfg, dataset, is_train=False)
    return TestLoader(records, method.build_mapper(cfg, is_train=False), workers=cfg.DATALOADER.NUM_WORKERS)


def evaluate(
    cfg: CfgNode, model: nn.Module, dataset: str, output_dir: Path | None = None, weights: str | Path = ""
) -> Evaluator:
    """Score the model on a registered data set. The evaluator that is returned has the scores.

    `weights` is the file that the model came from, which knows its training images.
    """
    evaluator = method_of(cfg).build_evaluator(cfg, dataset, output_dir)
    evaluator.learnt = read_training_images(weights)
    Inference(cfg, model).on_dataset(build_test_loader(cfg, dataset), evaluator)
    return evaluator
