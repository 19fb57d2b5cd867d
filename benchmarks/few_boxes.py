"""What tags, a few boxed images and all boxes each give, with the default settings.

    python -m benchmarks.few_boxes WORK_FOLDER SET_FOLDER ... [--runs NAME ...] [--share-cache]

A set's folder has three COCO files: train.json and val.json with every box, and few.json, a part of train.json.
Finished runs are skipped. `peer` gets the boxes, the pixels and the minutes of `few`. `picked_N` and `random_N` add the
true boxes of 20 images to `tags`, with the seed N.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabulate import tabulate

from boicr_d2.training.stages import PSEUDO_BOXES
from weak_d2.checkpoint.model_file import find_model_file, read_config
from weak_d2.data.dataset import open_data

from .runs import read_scores
lazy from . import detr_peer

ARGUMENTS = {
    "tags": ["train.json"],
    "few": ["--boxes", "few.json"],
    "tags_and_few": ["train.json", "--boxes", "few.json"],
    "all": ["--boxes", "train.json"],
}
RUNS = [*ARGUMENTS, "peer", *(f"{way}_{seed}" for seed in range(3) for way in ("picked", "random"))]
CORRECTED = 20

type Row = dict[str, Any]


@dataclass
class Benchmark:
    data: Path
    work: Path
    shares_cache: bool

    def folder(self, name: str) -> Path:
        return self.work / f"{self.data.name}_{name}"

    def row(self, name: str) -> Row:
        if not (file := self.folder(name).with_suffix(".json")).exists():
            measured = self._peer() if name == "peer" else self._train(name)
            file.write_text(json.dumps({"Set": self.data.name, "Run": name} | measured))
        return json.loads(file.read_bytes())

    def _boicr(self, *words: object) -> None:
        environment = os.environ | {"WEAK_D2_CACHE": str(self.work / "cache")}
        subprocess.run([sys.executable, "-m", "boicr_d2", *map(str, words)], check=True, cwd=self.data, env=environment)

    def _train(self, name: str) -> Row:
        arguments, run = ARGUMENTS.get(name) or self._corrections(name), self.folder(name)
        for folder in [run] if self.shares_cache or name not in ARGUMENTS else [run, self.work / "cache"]:
            shutil.rmtree(folder, ignore_errors=True)
        start = time.perf_counter()
        self._boicr("train", "--val", "val.json", "-o", run, *arguments)
        minutes, scores = (time.perf_counter() - start) / 60, read_scores(run, "val.json")
        estimate = json.loads((run / PSEUDO_BOXES).read_bytes()).get("estimate") if name != "tags" else None
        interval = estimate and "{mean:.0f} ({low:.0f} to {high:.0f})".format(**estimate)
        return {"mAP": scores["mAP"], "AP75": scores["AP75"], "Minutes": minutes, "Estimate": interval}

    def _corrections(self, name: str) -> list[Any]:
        """The true boxes stand in for a person."""
        self.row("tags")
        (way, seed), content = name.split("_"), json.loads((self.data / "train.json").read_bytes())
        if way == "picked":
            if not (picked := self.folder("picks")).exists():
                self._boicr("label", self.folder("tags"), "train.json", "-o", picked, "--pick", CORRECTED)
            stems = {file.stem for file in picked.rglob("*.json")}
            images = [each for each in content["images"] if Path(each["file_name"]).stem in stems]
        else:
            images = random.Random(seed).sample(content["images"], CORRECTED)
        content["images"] = [each | {"file_name": str(self.data / each["file_name"])} for each in images]
        content["annotations"] = [box for box in content["annotations"] if box["image_id"] in {i["id"] for i in images}]
        (file := self.folder(f"{name}_boxes.json")).write_text(json.dumps(content))
        return ["--boxes", file, "--from", self.folder("tags"), "SEED", seed]

    def _peer(self) -> Row:
        minutes = self.row("few")["Minutes"]
        side = read_config(find_model_file(self.folder("few"))).settings["INPUT.MAX_SIZE_TEST"]
        few, val = (open_data(str(self.data / name)) for name in ("few.json", "val.json"))
        scores = detr_peer.score(detr_peer.fine_tune(few.with_classes(val.classes), side, minutes), val, side)
        return {"mAP": scores["mAP"], "AP75": scores["AP75"], "Minutes": minutes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=RUNS)
    parser.add_argument("--share-cache", action="store_true", help="quicker, but the minutes then say little")
    args = parser.parse_args()
    benchmarks = [Benchmark(data.resolve(), args.work.absolute(), args.share_cache) for data in args.sets]
    print(tabulate([each.row(name) for each in benchmarks for name in args.runs], "keys", "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
