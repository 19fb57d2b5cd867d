"""The papers' recipes against their plain forms, side by side, with pretrained weights and real images.

    python -m benchmarks.speed VOC2007_FOLDER [WORK ...] [--device cuda]

Each side runs in a process of its own. Loading images is timed; Selective Search, which is cached, is not.
Numba compiles on first use, which adds about 300 MB to that row's memory.
The gap is the largest difference between the two sides' losses or best scores, as a share of the largest.
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils.events import EventStorage
from tabulate import tabulate

import boicr_d2.method
import fdl_d2.method
from weak_d2 import register_data
from weak_d2.data.dataset import Record
from weak_d2.data.mapper import Mapper
from weak_d2.engine.loading import load_config
from weak_d2.engine.solver import build_optimizer
from weak_d2.modeling.build import build_model
from weak_d2.modeling.folding import with_norms_folded
from weak_d2.utils.runtime import Runtime

from .plain import build_plain_model

METHODS = {"boicr_vgg16": boicr_d2.method.METHOD, "fdl_resnet50": fdl_d2.method.METHOD}
GAP_LIMITS = {"cpu": 1e-3, "cuda": 0.1}  # On a GPU, the two sides may round to TF32 in other places.


class Work(NamedTuple):
    config: str
    trains: bool
    settings: str
    batches: int = 2
    batch_size: int = 2
    our_settings: str = ""
    warm_ups: int = 1  # Batches that are run before the clock starts.

    def scores(self, output: dict[str, Any]) -> torch.Tensor:
        """What the two sides must agree on in a prediction."""
        if "best" in output:
            return output["best"].scores
        return output["heads"].get("object", output["probabilities"]) if self.our_settings else output["probabilities"]


WORK = {
    **{f"boicr_train_{side}": Work("boicr_vgg16", True, f"INPUT.MIN_SIZE_TRAIN {side}") for side in (480, 688, 1200)},
    "boicr_20_steps": Work("boicr_vgg16", True, "INPUT.MIN_SIZE_TRAIN 480 SOLVER.BASE_LR 0.001", 20, 1, warm_ups=0),
    "boicr_one_view": Work("boicr_vgg16", False, "TEST.AUG.ENABLED False"),
    "boicr_ten_views": Work("boicr_vgg16", False, "", 1, 1, warm_ups=0),
    "fdl_train": Work("fdl_resnet50", True, "FDL.DROPOUT 0", 3, 4),
    "fdl_predict": Work("fdl_resnet50", False, "", batch_size=4),
    "fdl_whole_image": Work("fdl_resnet50", False, "", batch_size=4, our_settings="FDL.WHOLE_IMAGE True"),
}


class Result(NamedTuple):
    seconds: float
    megabytes: float
    figures: np.ndarray


def train(cfg: CfgNode, model: Any, mapper: Mapper, optimizer: Any, batch: list[Record]) -> list[torch.Tensor]:
    size, totals = cfg.SOLVER.IMS_PER_PASS or len(batch), []
    optimizer.zero_grad()
    for start in range(0, len(batch), size):
        with EventStorage(cfg.SOLVER.MAX_ITER // 2), Runtime.from_config(cfg).autocast():
            total = torch.stack([*model([mapper(record) for record in batch[start : start + size]]).values()]).sum()
        (total * (size / len(batch))).backward()
        totals.append(total.detach()[None])
    optimizer.step()
    return totals


@torch.no_grad()
def predict(cfg: CfgNode, model: Any, mapper: Mapper, batch: list[Record], work: Work) -> list[torch.Tensor]:
    with Runtime.from_config(cfg).autocast():
        outputs = model([mapper(record) for record in batch])
    return [work.scores(output) for output in outputs]


def measure(name: str, plain: bool, overrides: list[str]) -> Result:
    work = WORK[name]
    method = METHODS[work.config]
    settings = ["SOLVER.BASE_LR", "1e-5", "DATASETS.TEST", "()", *work.settings.split(), *overrides]
    settings += ["WEAK.PRECISION", "float32"] if plain else work.our_settings.split()
    cfg = load_config(method, work.config, settings)
    register_data(cfg)
    torch.manual_seed(0)
    network = build_plain_model(cfg) if plain else build_model(cfg)
    network = network if plain or work.trains else with_norms_folded(network)
    model = method.wrap_model(cfg, network).train(work.trains)
    optimizer = build_optimizer(cfg, network)
    for group in optimizer.param_groups:
        group["fused"] = not plain
    mapper = method.build_mapper(cfg, work.trains)
    records = method.load_records(cfg, cfg.DATASETS.TRAIN[0], is_train=True)[: work.batches * work.batch_size]
    records = [record | {"seed": index} for index, record in enumerate(records)]
    mapper.prepare(network, records)

    def run(batch: list[Record]) -> list[torch.Tensor]:
        if work.trains:
            return train(cfg, model, mapper, optimizer, batch)
        # The commands predict one image at a time; the plain form gets the benefit of a batch.
        parts = [batch] if plain else [[record] for record in batch]
        return [row for part in parts for row in predict(cfg, model, mapper, part, work)]

    on_gpu = cfg.MODEL.DEVICE != "cpu"
    batches = [records[start : start + work.batch_size] for start in range(0, len(records), work.batch_size)]
    for batch in batches * 2 if on_gpu else batches[: work.warm_ups]:
        run(batch)
    if on_gpu:
        torch.cuda.synchronize()
    start = time.perf_counter()
    figures = torch.cat([row for batch in batches for row in run(batch)]).cpu().numpy()
    seconds = (time.perf_counter() - start) / len(records)
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Result(seconds, (torch.cuda.max_memory_allocated() if on_gpu else resident) / 1e6, figures)


def in_new_process(*arguments: Any) -> Result:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("voc")
    parser.add_argument("work", nargs="*", choices=WORK, help="default: all")
    parser.add_argument("--device", choices=GAP_LIMITS, default="cpu")
    parser.add_argument("--random-weights", action="store_true", help="dense activations make ours slower on a CPU")
    args = parser.parse_args()
    overrides = ["DATASETS.TRAIN", f"{args.voc}:train", "MODEL.DEVICE", args.device]
    overrides += ["MODEL.TIMM.WEIGHTS", "random"] * args.random_weights
    rows: list[list[Any]] = []
    for name in args.work or WORK:
        plain, ours = (in_new_process(name, is_plain, overrides) for is_plain in (True, False))
        gap = np.abs(ours.figures - plain.figures).max() / np.abs(plain.figures).max()
        rows.append(
            [name, plain.seconds, ours.seconds, plain.seconds / ours.seconds, plain.megabytes, ours.megabytes, gap]
        )
    headers = ["Work", "Plain, s/image", "Ours, s/image", "Ratio", "Plain, MB", "Ours, MB", "Gap"]
    print(tabulate(rows, headers, "github", floatfmt=["", ".3f", ".3f", ".1f", ".0f", ".0f", ".0e"]))
    if strays := [name for name, *_, gap in rows if not gap <= GAP_LIMITS[args.device]]:
        sys.exit(f"The two sides disagree in: {', '.join(strays)}")


if __name__ == "__main__":
    main()
