from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.data import build_detection_test_loader
from detectron2.evaluation import inference_context
from detectron2.utils import comm
from torch import nn

from .data.mapper import Inputs
from .method import Method
from .parallel import in_parallel, in_turn, runs_image_per_thread
from .precision import autocast
from .scores import Evaluator


def evaluate(method: Method, cfg: CfgNode, model: nn.Module, dataset: str, output_dir: Path | None = None) -> Evaluator:
    """Run the model over a registered data set. The evaluator that is returned has the scores."""
    evaluator = method.evaluator(dataset, output_dir)
    records = method.load_records(cfg, dataset, is_train=False)
    mapper = method.build_mapper(cfg, model, is_train=False)
    mapper.fill_caches(records)

    @torch.no_grad()
    def process(batch: list[Inputs]) -> None:
        with autocast(cfg):
            evaluator.process(batch, model(batch))

    if runs_image_per_thread(cfg):
        share = records[comm.get_rank() :: comm.get_world_size()]
        steps = in_parallel(lambda record: process([mapper(record)]), share, "Predicting")
    else:
        loader = build_detection_test_loader(records, mapper=mapper, num_workers=cfg.DATALOADER.NUM_WORKERS)
        steps = in_turn(process, loader, "Predicting")
    with inference_context(model):
        for _ in steps:
            pass
    evaluator.evaluate()
    return evaluator
