"""Train and run both methods on synthetic pictures. Everything is left in output/demo."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from .pictures import write_birds, write_toys

OUT = Path("output/demo")
# Pictures this simple need less resolution and fewer steps than the defaults give.
QUICK_DETECTOR = "INPUT.MIN_SIZE_TEST 280 INPUT.MAX_SIZE_TEST 280 SOLVER.MAX_ITER 150"
QUICK_CORRECTIONS = "BOICR.STUDENT.FOLDS 2 BOICR.STUDENT.VIEW_PATCHES 10000"
QUICK_CLASSIFIER = "FDL.REGION_SIZE 98 SOLVER.MAX_ITER 50"


def run(line: str) -> None:
    print(f"\n$ {line}", flush=True)
    command, *words = shlex.split(line)
    if status := subprocess.call([sys.executable, "-m", f"{command}_d2", *words]):
        sys.exit(status)


def correct(folder: Path, truth: dict[str, Any]) -> None:
    """Replace the shapes in labelme's files with those of a COCO file."""
    names = {each["id"]: each["name"] for each in truth["categories"]}
    for image in truth["images"]:
        if (file := (folder / image["file_name"]).with_suffix(".json")).exists():
            boxes = [
                (each["category_id"], *each["bbox"]) for each in truth["annotations"] if each["image_id"] == image["id"]
            ]
            shapes = [
                {"label": names[label], "points": [[x, y], [x + width, y + height]], "shape_type": "rectangle"}
                for label, x, y, width, height in boxes
            ]
            file.write_text(
                json.dumps(json.loads(file.read_bytes()) | {"shapes": shapes, "flags": {"boxes checked": True}})
            )


def main() -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    print("The demo's data is synthetic: it draws toys and birds itself. Its scores say nothing about real photos.")
    write_toys(OUT / "toys", 100, seed=0)
    write_toys(OUT / "unseen_toys", 30, seed=1)
    truth = json.loads((OUT / "toys/boxes.json").read_bytes())
    (OUT / "toys/boxes.json").unlink()  # Training gets the tags alone.
    write_birds(OUT / "birds", 30, seed=0)
    write_birds(OUT / "unseen_birds", 8, seed=1)

    scored = f"--val {OUT}/unseen_toys/boxes.json {QUICK_DETECTOR}"
    run(f"boicr train {OUT}/toys/tags.csv -o {OUT}/detector {scored}")
    run(f"boicr label {OUT}/detector {OUT}/toys/tags.csv -o {OUT}/picked --pick 10")
    print("\nA person would now correct these in labelme. The demo puts in the boxes that it drew.")
    correct(OUT / "picked", truth)
    run(f"boicr train --boxes {OUT}/picked --from {OUT}/detector -o {OUT}/corrected {scored} {QUICK_CORRECTIONS}")
    run(f"boicr predict {OUT}/corrected {OUT}/unseen_toys -o {OUT}/detections")
    run(f"fdl train {OUT}/birds -o {OUT}/classifier --val {OUT}/unseen_birds {QUICK_CLASSIFIER}")
    run(f"fdl predict {OUT}/classifier {OUT}/unseen_birds -o {OUT}/parts")
    print(f"\nLook at {OUT}/detections/pictures and {OUT}/parts/pictures, and at report.html in each model's folder.")


if __name__ == "__main__":
    main()
