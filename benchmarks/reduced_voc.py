"""Does the VGG16 model learn on real images? Four VOC 2007 classes, at small scales, on a CPU.

    python -m benchmarks.reduced_voc VOC2007_FOLDER WORK_FOLDER [--recipe patches|paper]

Finished stages are skipped, and a stage that was cut short goes on.
"""

import argparse
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from boicr_d2.evaluation.evaluator import score_detections
from boicr_d2.evaluation.metrics import Detections
from weak_d2.data.dataset import open_data

from .runs import read_scores, train_net

CLASSES = ["bicycle", "bus", "car", "tvmonitor"]
IMAGES_PER_CLASS = {"train": 55, "val": 20}
SMALL_SCALES = {
    "INPUT.MIN_SIZE_TRAIN": [240, 288, 336],
    "INPUT.MAX_SIZE_TRAIN": 500,
    "INPUT.MIN_SIZE_TEST": 288,
    "INPUT.MAX_SIZE_TEST": 500,
    "TEST.AUG.ENABLED": False,
}
RECIPES: dict[str, tuple[str, dict[str, Any]]] = {
    "patches": ("boicr/vgg16_patches", {}),
    "paper": (
        "boicr_vgg16",
        SMALL_SCALES | {"MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 500, "SOLVER.MAX_ITER": 500, "SOLVER.STEPS": [400]},
    ),
}


def lay_out(voc: Path, folder: Path) -> None:
    """A VOC folder of links to a seeded choice of images."""
    for split, count in IMAGES_PER_CLASS.items():
        records = open_data(f"{voc}:{split}").with_classes(CLASSES).records
        ids = set()
        for tag in range(len(CLASSES)):
            ids.update(random.Random(0).sample([r["image_id"] for r in records if tag in r["tags"]], count))
        for name in [f"JPEGImages/{id}.jpg" for id in ids] + [f"Annotations/{id}.xml" for id in ids]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).symlink_to(voc.resolve() / name)
        (folder / "ImageSets/Main").mkdir(parents=True, exist_ok=True)
        (folder / f"ImageSets/Main/{split}.txt").write_text("\n".join(sorted(ids)) + "\n")


def whole_image_corloc(data: str) -> float | None:
    records = open_data(data).with_classes(CLASSES).records
    images, classes = np.indices((len(records), len(CLASSES))).reshape(2, -1)
    boxes = np.array([[0, 0, records[image]["width"], records[image]["height"]] for image in images])
    found = Detections(images, classes, boxes, np.ones(len(images)))
    return score_detections(records, CLASSES, found, found, year=2007).summary["CorLoc"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("voc", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--recipe", choices=RECIPES, default="patches")
    args = parser.parse_args()
    voc, work = args.work / "VOC2007", args.work / args.recipe
    if not voc.exists():
        lay_out(args.voc, voc)
    train, val, labels = f"{voc}:train", f"{voc}:val", work / "pseudo_boxes"
    common = {"WEAK.CLASSES": CLASSES, "WEAK.GALLERY_SIZE": 0, "DATASETS.TRAIN": [train]}
    config, settings = RECIPES[args.recipe]
    train_net(config, work / "trained", common | settings | {"DATASETS.TEST": [train, val]})
    no_learning = {"SOLVER.MAX_ITER": 1, "SOLVER.BASE_LR": 0, "DATASETS.TEST": [train]}
    train_net(config, work / "untrained", common | settings | no_learning)
    if not labels.exists():
        label = ["label", work / "trained", train, "-o", labels, "BOICR.KEEP_SCORE", "0.3"]  # The paper's threshold.
        subprocess.run([sys.executable, "-m", "boicr_d2", *map(str, label)], check=True)
    short = {"SOLVER.MAX_ITER": 100, "SOLVER.STEPS": [80], "MODEL.BACKBONE.FREEZE_AT": 5}
    data = {"DATASETS.TRAIN": [str(labels)], "DATASETS.TEST": [val]}
    train_net("boicr/fast_rcnn", work / "retrained", common | SMALL_SCALES | short | data)

    def figure(run: str, split: str, name: str) -> float:
        return read_scores(work / run, f"VOC2007:{split}")[name]

    rows = [
        ["One whole-image box", whole_image_corloc(train), None],
        ["Untrained heads", figure("untrained", "train", "CorLoc"), None],
        ["Boosted-OICR", figure("trained", "train", "CorLoc"), figure("trained", "val", "mAP")],
        ["Fast R-CNN on its pseudo-boxes", None, figure("retrained", "val", "mAP")],
    ]
    print(tabulate(rows, ["", "CorLoc on train", "mAP on val"], "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
