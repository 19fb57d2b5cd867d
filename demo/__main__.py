"""Train and run both methods on synthetic pictures. Everything is left in output/demo."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from .pictures import write_birds, write_toys

OUT = Path("output/demo")
# Pictures this simple need less resolution and fewer steps than the defaults give.
QUICK_DETECTOR = "INPUT.MIN_SIZE_TEST 280 INPUT.MAX_SIZE_TEST 280 SOLVER.MAX_ITER 150"
QUICK_CLASSIFIER = "FDL.REGION_SIZE 98 SOLVER.MAX_ITER 50"


def run(line: str) -> None:
    print(f"\n$ {line}", flush=True)
    command, *words = shlex.split(line)
    if status := subprocess.call([sys.executable, "-m", f"{command}_d2", *words]):
        sys.exit(status)


def main() -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    print("The demo's data is synthetic: it draws toys and birds itself. Its scores say nothing about real photos.")
    write_toys(OUT / "toys", 100, seed=0)
    write_toys(OUT / "unseen_toys", 30, seed=1)
    (OUT / "toys/boxes.json").unlink()  # Training gets the tags alone.
    write_birds(OUT / "birds", 30, seed=0)
    write_birds(OUT / "unseen_birds", 8, seed=1)

    run(f"boicr train {OUT}/toys/tags.csv -o {OUT}/detector --val {OUT}/unseen_toys/boxes.json {QUICK_DETECTOR}")
    run(f"boicr predict {OUT}/detector {OUT}/unseen_toys -o {OUT}/detections")
    run(f"fdl train {OUT}/birds -o {OUT}/classifier --val {OUT}/unseen_birds {QUICK_CLASSIFIER}")
    run(f"fdl predict {OUT}/classifier {OUT}/unseen_birds -o {OUT}/parts")
    print(f"\nLook at {OUT}/detections/pictures and {OUT}/parts/pictures, and at report.html in each model's folder.")


if __name__ == "__main__":
    main()
