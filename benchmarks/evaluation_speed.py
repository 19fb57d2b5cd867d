"""Scoring 400,000 made-up detections on a VOC split: Detectron2's evaluator against ours, from outputs to figures.

python -m benchmarks.evaluation_speed VOC2007_FOLDER
"""

import argparse
import time

import numpy as np
import torch
from detectron2.data import DatasetCatalog
from detectron2.evaluation import PascalVOCDetectionEvaluator
from detectron2.structures import Boxes, Instances

from boicr_d2 import DetectionEvaluator
from boicr_d2.method import METHOD
from weak_d2 import register_data
from weak_d2.data.dataset import Record
from weak_d2.engine.loading import load_config

DETECTIONS = 400_000


def near_the_truth(record: Record, count: int, num_classes: int, random: np.random.Generator) -> dict[str, Instances]:
    boxes = random.choice([box["bbox"] for box in record["annotations"]], count) + random.normal(0, 20, (count, 4))
    columns = {
        "pred_boxes": Boxes(torch.from_numpy(boxes)),
        "scores": torch.from_numpy(random.random(count, np.float32)),
        "pred_classes": torch.from_numpy(random.integers(num_classes, size=count)),
    }
    return {"instances": Instances((record["height"], record["width"]), **columns)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("voc")
    data = f"{parser.parse_args().voc}:trainval"
    cfg = load_config(METHOD, "boicr_vgg16", ["DATASETS.TRAIN", data, "DATASETS.TEST", data])
    register_data(cfg)
    records, random = DatasetCatalog.get(data), np.random.default_rng(0)
    outputs = [near_the_truth(each, -(-DETECTIONS // len(records)), len(cfg.WEAK.CLASSES), random) for each in records]
    seconds = []
    for evaluator_class in (PascalVOCDetectionEvaluator, DetectionEvaluator):
        start, evaluator = time.perf_counter(), evaluator_class(data)
        evaluator.reset()
        evaluator.process(records, outputs)
        evaluator.evaluate()
        seconds.append(time.perf_counter() - start)
    print(f"Stock {seconds[0]:.2f} s, ours {seconds[1]:.2f} s: ratio {seconds[0] / seconds[1]:.0f}")


if __name__ == "__main__":
    main()
