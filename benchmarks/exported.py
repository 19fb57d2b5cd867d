"""Does an exported detector give `predict`'s boxes, in OpenCV and in ONNX Runtime?

    python -m benchmarks.exported RUN DATA WORK_FOLDER [--images 200] [--other-python FILE]

DATA has boxes. --other-python is one that has ONNX Runtime, OpenCV and Pillow, if this one lacks the first.
mAP is that of the boxes that `predict` keeps. A box agrees if its class is the same, and its IoU above 0.9.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from boicr_d2 import Detector, cli
from boicr_d2.evaluation.evaluator import concatenate, score_detections
from boicr_d2.evaluation.metrics import Detections, best_of_each_class
from weak_d2.data.dataset import open_data
from weak_d2.ops.boxes import paired_iou

NAMES = '["boxes", "scores", "labels"]'
READERS = {
    "OpenCV": f"""import cv2
network = cv2.dnn.readNetFromONNX(model)
def run(image):
    network.setInput(cv2.Mat(image, wrap_channels=False), "image")
    return network.forward({NAMES})""",
    "ONNX Runtime": """import onnxruntime
session = onnxruntime.InferenceSession(model)
def run(image):
    return session.run(None, {"image": image})""",
}
PROGRAM = """import json, sys, numpy, PIL.Image
model, *files = sys.argv[1:]
{}
found = [run(numpy.asarray(PIL.Image.open(file).convert("RGB"))) for file in files]
print(json.dumps([[[] if part is None else part.tolist() for part in each] for each in found]))"""


def as_detections(boxes: Any, scores: Any, labels: Any) -> Detections:
    return Detections(np.zeros(len(scores), int), np.array(labels, int), np.reshape(boxes, (-1, 4)), np.array(scores))


def count_agreeing(first: Detections, second: Detections) -> int:
    alike = (paired_iou(first.boxes[:, None], second.boxes) > 0.9) & (first.classes[:, None] == second.classes)
    return int(alike.any(1).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("data")
    parser.add_argument("work", type=Path)
    parser.add_argument("--images", type=int, default=200)
    parser.add_argument("--other-python", default=sys.executable)
    args = parser.parse_args()
    if not (model := args.work / "detector.onnx").exists() and cli.main(["export", args.run, "-o", str(model)]):
        sys.exit(2)
    detector = Detector.load(args.run, "WEAK.PRECISION", "float32")
    records = open_data(args.data).with_classes(detector.classes).records[: args.images]
    files, ours = [record["file_name"] for record in records], []
    for each in (prediction["detections"] for prediction in detector(files)):
        boxes, scores, labels = ([box[key] for box in each] for key in ("box", "score", "label"))
        ours.append(as_detections(boxes, scores, [*map(detector.classes.index, labels)]))
    results, rows = {"predict": ours}, []
    for name, reader in READERS.items():
        printed = subprocess.check_output([args.other_python, "-c", PROGRAM.format(reader), model, *files])
        results[name] = [as_detections(*each) for each in json.loads(printed)]
    for name, each_image in results.items():
        found = concatenate(each_image)
        summary = score_detections(records, detector.classes, found, best_of_each_class(found), None).summary
        rows.append([name, len(found.scores), sum(map(count_agreeing, each_image, ours, strict=True)), summary["mAP"]])
    print(tabulate(rows, ["Reader", "Boxes", "That agree with predict's", "mAP"], "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
