"""The paper's ablations and its rivals in minutes each: VGG16 is frozen up to fc6, whose output is kept on disk.

    python -m benchmarks.frozen_voc VOC2007_FOLDER WORK_FOLDER [KEY VALUE ...] [--configs NAME ...] [--jobs N]

Models learn from `train`, in one view with a short side of 576, and are scored on it and on `val`. An image's vectors
take about 10 MB. Finished runs are skipped.
"""

import argparse
import json
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from tabulate import tabulate
from torch import Tensor, nn

from boicr_d2.method import METHOD
from boicr_d2.modeling.box_features import BOX_FEATURES_REGISTRY, BoxFeatures, PooledBoxFeatures
from boicr_d2.modeling.proposals.boxes import as_proposals
from weak_d2 import TestLoader, Trainer, TrainLoader, register_data
from weak_d2.data.dataset import Record
from weak_d2.data.mapper import Inputs
from weak_d2.engine.loading import load_config
from weak_d2.utils.files import replacing
from weak_d2.utils.progress import progress
from weak_d2.utils.runtime import Runtime

CONFIGS = ["wsddn", *(f"table1_row{row}" for row in range(1, 6)), "pcl", "mist"]
ONE_VIEW = ["INPUT.MIN_SIZE_TEST", "576", "TEST.AUG.ENABLED", "False", "MODEL.BACKBONE.FREEZE_AT", "5"]
SCHEDULE = ["SOLVER.MAX_ITER", "6000", "SOLVER.STEPS", "[4500]"]
FROM_FC6 = ["BOICR.BOX_FEATURES", "FromFc6", "BOICR.CACHE_FEATURES", "True", "DATALOADER.NUM_WORKERS", "0"]


@BOX_FEATURES_REGISTRY.register()
class FromFc6(BoxFeatures):
    def __init__(self, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> None:
        super().__init__()
        pooled = PooledBoxFeatures(cfg, input_shape)
        self.fc7, self.width = nn.Sequential(pooled.head.fc7, nn.ReLU()), pooled.width

    def forward(self, features: dict[str, Tensor], boxes: Tensor) -> Tensor:
        return self.fc7(features["fc6"][0])


def vector_file(work: Path, record: Record) -> Path:
    return work / "fc6" / f"{record['image_id']}.pt"


@torch.no_grad()
def store_vectors(cfg: CfgNode, work: Path) -> None:
    model: Any = Trainer.build_model(cfg)
    pooled, mapper = model.roi_heads.box_features, METHOD.build_mapper(cfg, is_train=False)
    records = [*METHOD.load_records(cfg, name, is_train=False) for name in cfg.DATASETS.TEST]
    missing = [record for record in records if not vector_file(work, record).exists()]
    loader = TestLoader(missing, mapper, workers=cfg.DATALOADER.NUM_WORKERS)
    loader.prepare(model)
    for (inputs,) in progress(loader, "fc6"):
        boxes = model.given_boxes(inputs)
        boxes = boxes[pooled.find_distinct(boxes)[0]][: model.max_proposals]
        with Runtime.from_config(cfg).autocast():
            regions = pooled.pool(model.features_of(inputs["image"])[pooled.in_feature], [boxes.to(model.device)])
            vectors = pooled.head.fc6(regions.flatten(1)).relu()
        with replacing(vector_file(work, inputs), durable=False) as temporary:
            torch.save([vectors.half().cpu(), boxes, inputs["proposals"].image_size], temporary)


def load_vectors(work: Path, record: Record) -> Inputs:
    vectors, boxes, size = torch.load(vector_file(work, record), mmap=True)
    inputs = {key: value for key, value in record.items() if key != "annotations"}
    return inputs | {"features": {"fc6": vectors[None]}, "proposals": as_proposals(boxes, size)}


class FrozenTrainer(Trainer):
    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> TrainLoader:
        records = METHOD.load_records(cfg, cfg.DATASETS.TRAIN[0], is_train=True)
        mapper = partial(load_vectors, Path(cfg.OUTPUT_DIR).parent)
        return TrainLoader(records, mapper, batch_size=cfg.SOLVER.IMS_PER_BATCH, seed=cfg.SEED)

    @classmethod
    def build_test_loader(cls, cfg: CfgNode, dataset_name: str) -> TestLoader:
        records = METHOD.load_records(cfg, dataset_name, is_train=False)
        return TestLoader(records, partial(load_vectors, Path(cfg.OUTPUT_DIR).parent))


def configure(name: str, overrides: list[str]) -> CfgNode:
    cfg = load_config(METHOD, f"boicr/{name}", [*ONE_VIEW, *SCHEDULE, *overrides])
    register_data(cfg)
    return cfg


def run(work: Path, overrides: list[str], name: str) -> list[Any]:
    """The name, CorLoc on the first test set, and mAP on the last."""
    row = work / f"{name}.json"
    if not row.exists():
        cfg = configure(name, [*FROM_FC6, *overrides, "OUTPUT_DIR", str(work / name)])
        torch.manual_seed(cfg.SEED)
        trainer = FrozenTrainer(cfg)
        trainer.resume_or_load()
        results = trainer.train()
        seen, *_, unseen = (results[dataset]["bbox"] for dataset in cfg.DATASETS.TEST)
        row.write_text(json.dumps([name, seen["CorLoc"], unseen["mAP"]]))
    return json.loads(row.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("voc")
    parser.add_argument("work", type=Path)
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE")
    parser.add_argument("--configs", nargs="+", choices=CONFIGS, default=CONFIGS)
    parser.add_argument("--jobs", type=int, default=1, help="runs at once; one does not fill a GPU")
    args = parser.parse_intermixed_args()
    train, val = f"{args.voc}:train", f"{args.voc}:val"
    overrides = ["DATASETS.TRAIN", str([train]), "DATASETS.TEST", str([train, val]), *args.overrides]
    store_vectors(configure(CONFIGS[0], overrides), args.work)
    with ProcessPoolExecutor(args.jobs, get_context("spawn")) as pool:
        rows = list(pool.map(partial(run, args.work, overrides), args.configs))
    print(tabulate(rows, ["", "CorLoc on train", "mAP on val"], "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
