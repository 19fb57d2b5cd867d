"""Boosted-OICR's VGG16 against its plain twin, side by side: float32, pretrained weights, real images.

    python -m benchmarks.speed VOC2007_FOLDER [--sides 480 688 1200] [--images 4]

A training step includes loading and the optimiser. Selective Search is cached first, and is not timed.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.utils.events import EventStorage
from tabulate import tabulate

from boicr_d2.method import METHOD
from weak_d2 import register_data
from weak_d2.config import load_config
from weak_d2.data.dataset import Record
from weak_d2.model_file import build_new_model
from weak_d2.solver import build_optimizer

from .plain import plain_twin


def train(cfg: CfgNode, model: Any, optimizer: torch.optim.Optimizer, records: list[Record]) -> None:
    mapper, size = METHOD.build_mapper(cfg, model.train(), is_train=True), cfg.SOLVER.IMS_PER_BATCH
    with EventStorage(cfg.SOLVER.MAX_ITER // 2):
        for start in range(0, len(records), size):
            optimizer.zero_grad()
            for record in records[start : start + size]:
                (sum(model([mapper(record)]).values()) / size).backward()
            optimizer.step()
    optimizer.zero_grad()


@torch.no_grad()
def predict(cfg: CfgNode, model: Any, records: list[Record]) -> None:
    mapper = METHOD.build_mapper(cfg, model.eval(), is_train=False)
    for record in records:
        model([mapper(record)])


def seconds_per_image(work: Callable[[list[Record]], None], records: list[Record]) -> float:
    start = time.perf_counter()
    work(records)
    return (time.perf_counter() - start) / len(records)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("voc")
    parser.add_argument("--sides", type=int, nargs="+", default=[480, 688, 1200])
    parser.add_argument("--images", type=int, default=4)
    args = parser.parse_args()
    settings = "MODEL.DEVICE cpu TEST.AUG.ENABLED False SOLVER.BASE_LR 1e-5 DATASETS.TEST ()"
    cfg = load_config(METHOD.add_config, "boicr_vgg16", [*settings.split(), "DATASETS.TRAIN", f"{args.voc}:train"])
    register_data(cfg)
    records = METHOD.load_records(cfg, cfg.DATASETS.TRAIN[0], is_train=True)[: args.images]
    fast = build_new_model(cfg)
    plain = plain_twin(fast)
    METHOD.build_mapper(cfg, fast, is_train=True).fill_caches(records)
    plain_sgd = torch.optim.SGD(plain.parameters(), 1e-5, momentum=0.9, weight_decay=5e-4)
    tasks: dict[str, list[Any]] = {
        "Training": [partial(train, cfg, plain, plain_sgd), partial(train, cfg, fast, build_optimizer(cfg, fast))],
        "Prediction, one view": [partial(predict, cfg, plain), partial(predict, cfg, fast)],
    }
    cfg.INPUT.MIN_SIZE_TRAIN = (64,)
    for warm_up in tasks["Training"]:  # Loads the kernels, and allocates the momentum.
        warm_up(records[:1])
    rows = []
    for side in args.sides:
        cfg.INPUT.MIN_SIZE_TRAIN, cfg.INPUT.MIN_SIZE_TEST = (side,), side
        for task, both in tasks.items():
            slow, quick = (seconds_per_image(work, records) for work in both)
            rows.append([task, side, slow, quick, slow / quick])
    print(tabulate(rows, ["Work", "Side", "Plain, s/image", "Ours, s/image", "Ratio"], "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
