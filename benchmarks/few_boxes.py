"""What tags, a few boxed images and all boxes each give, with the default settings.

    python -m benchmarks.few_boxes WORK_FOLDER SET_FOLDER ... [--runs NAME ...] [--share-cache]

A set's folder has three COCO files: train.json and val.json with every box, and few.json, a part of train.json.
Finished runs are skipped.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from tabulate import tabulate

from boicr_d2.training.stages import PSEUDO_BOXES

from .runs import read_scores

RUNS = {
    "tags": ["train.json"],
    "few": ["--boxes", "few.json"],
    "tags_and_few": ["train.json", "--boxes", "few.json"],
    "all": ["--boxes", "train.json"],
}


def measure(data: Path, name: str, work: Path, shares_cache: bool) -> list[Any]:
    run, cache = (work.absolute() / each for each in (f"{data.name}_{name}", "cache"))
    if not (row := run.with_suffix(".json")).exists():
        for folder in [run] if shares_cache else [run, cache]:
            shutil.rmtree(folder, ignore_errors=True)
        command = [sys.executable, "-m", "boicr_d2", "train", *RUNS[name], "--val", "val.json", "-o", str(run)]
        start = time.perf_counter()
        subprocess.run(command, check=True, cwd=data, env=os.environ | {"WEAK_D2_CACHE": str(cache)})
        minutes, scores = (time.perf_counter() - start) / 60, read_scores(run, "val.json")
        estimate = json.loads((run / PSEUDO_BOXES).read_bytes()).get("estimate")
        interval = estimate and "{mean:.0f} ({low:.0f} to {high:.0f})".format(**estimate)
        row.write_text(json.dumps([data.name, name, scores["mAP"], scores["AP75"], interval, minutes]))
    return json.loads(row.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--share-cache", action="store_true", help="quicker, but the minutes then say little")
    args = parser.parse_args()
    rows = [measure(data.resolve(), name, args.work, args.share_cache) for data in args.sets for name in args.runs]
    print(tabulate(rows, ["Set", "Learns from", "mAP", "AP75", "Estimate", "Minutes"], "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
