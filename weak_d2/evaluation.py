from pathlib import Path

from detectron2.config import CfgNode
from detectron2.data import build_detection_test_loader
from detectron2.evaluation import inference_on_dataset
from torch import nn

from .method import Method
from .precision import autocast
from .progress import progress
from .scores import Evaluator


def evaluate(method: Method, cfg: CfgNode, model: nn.Module, dataset: str, output_dir: Path | None = None) -> Evaluator:
    """Run the model over a registered data set. The evaluator that is returned has the scores."""
    evaluator = method.evaluator(dataset, output_dir)
    records = method.load_records(cfg, dataset, is_train=False)
    mapper = method.build_mapper(cfg, model, is_train=False)
    mapper.fill_caches(records)
    loader = build_detection_test_loader(records, mapper=mapper, num_workers=cfg.DATALOADER.NUM_WORKERS)
    with autocast(cfg):
        inference_on_dataset(model, progress(loader, "Predicting"), evaluator)
    return evaluator
