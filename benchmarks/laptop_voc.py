"""The laptop detector on VOC 2007: its seeds, fewer images, and what each part adds.

    python -m benchmarks.laptop_voc VOC2007_FOLDER WORK_FOLDER [RUN ...]

Every run learns from the first images of `train`, and is scored on those and all of `val`. Finished ones are skipped.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

from tabulate import tabulate

from .runs import read_scores, train_net


class Run(NamedTuple):
    images: int
    settings: dict[str, Any]
    config: str = "boicr_dinov2_s"


RUNS = {
    **{f"seed_{seed}": Run(2501, {"SEED": seed}) for seed in range(3)},
    "vit_b": Run(2501, {}, "boicr_dinov2_b"),
    "200_images": Run(200, {}),
    "1000_images": Run(1000, {}),
    "patch_boxes": Run(1000, {"BOICR.PATCH_BOXES": True}),
    "no_agents": Run(1000, {"BOICR.AGENTS": 0, "BOICR.DISTILLATION": False, "BOICR.REGRESS_BOXES": False}),
    "two_streams": Run(1000, {"BOICR.TEACHER": "TwoStreamTeacher"}),
    "no_background": Run(1000, {"BOICR.PATCHES.BACKGROUND_SHARE": 0}),
    "no_keys": Run(1000, {"MODEL.ROI_HEADS.IN_FEATURES": ["features"]}),
    "no_width_penalty": Run(1000, {"BOICR.PATCHES.WIDTH_PENALTY": 0}),
    "one_seed": Run(1000, {"BOICR.MINER": "best_box"}),
    "unbalanced": Run(1000, {"BOICR.BALANCE_SEEDS": False}),
    "no_regression": Run(1000, {"BOICR.REGRESS_BOXES": False}),
    "plain_nms": Run(
        1000, {"BOICR.BOX_VOTING": False, "BOICR.NESTED_DECAY": 0, "MODEL.ROI_HEADS.NMS_THRESH_TEST": 0.3}
    ),
}


def lay_out(voc: Path, folder: Path) -> None:
    """A VOC folder of links, with a split for each number of training images."""
    (folder / "ImageSets/Main").mkdir(parents=True)
    for name in ("JPEGImages", "Annotations", "ImageSets/Main/val.txt"):
        (folder / name).symlink_to(voc.resolve() / name)
    ids = (voc / "ImageSets/Main/train.txt").read_text().split()
    for count in {run.images for run in RUNS.values()}:
        (folder / f"ImageSets/Main/first{count}.txt").write_text("\n".join(ids[:count]) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("voc", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("runs", nargs="*", choices=RUNS, help="default: all")
    args = parser.parse_args()
    voc, rows = args.work / "VOC2007", []
    if not voc.exists():
        lay_out(args.voc, voc)
    for name in args.runs or RUNS:
        run = RUNS[name]
        train, val = f"{voc}:first{run.images}", f"{voc}:val"
        data = {"DATASETS.TRAIN": [train], "DATASETS.TEST": [train, val], "WEAK.REVIEW_TRAINING_TAGS": False}
        train_net(run.config, args.work / name, data | {"WEAK.GALLERY_SIZE": 0} | run.settings)
        seen, unseen = (read_scores(args.work / name, split) for split in (train, val))
        rows.append([name, run.images, unseen["mAP"], seen["CorLoc"], unseen["per_class"]["person"]["AP"]])
    print(tabulate(rows, ["", "Images", "mAP on val", "CorLoc on train", "Person AP"], "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
