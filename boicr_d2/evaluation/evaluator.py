"""Scoring a detector: AP and CorLoc where the data has boxes, and the AP of its tags everywhere."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.structures import Instances

from weak_d2.data.dataset import Record, true_boxes, true_corners
from weak_d2.data.stock import is_ignored
from weak_d2.evaluation.evaluator import Evaluator
from weak_d2.evaluation.scores import ImageResult, Scores, mean_of_known

from .labelling import Keep
from .metrics import COCO_IOUS, HIT_IOU, Detections, Matches, Truths, best_of_each_class, corloc, image_ap, match
from .result_files import write_voc_results

SUMMARY = ("mAP", "AP75", "AP", "CorLoc", "precision", "recall", "count_error", "image_mAP")
CLASSES_KEPT = 100  # An image's best boxes of this many classes, and of its own, are kept. The others score 0.


def to_detections(instances: Instances) -> Detections:
    columns = (instances.pred_classes, instances.pred_boxes.tensor, instances.scores.float())
    return Detections(np.zeros(len(instances), int), *(column.cpu().numpy() for column in columns))


def read_output(output: dict[str, Any]) -> tuple[Detections, Detections]:
    """One image's detections, and the best box of each class."""
    found = to_detections(output["instances"])
    return found, to_detections(output["best"]) if "best" in output else best_of_each_class(found)


def concatenate(per_image: list[Detections]) -> Detections:
    images = np.repeat(np.arange(len(per_image)), [len(each.scores) for each in per_image])
    return Detections(images, *map(np.concatenate, list(zip(*per_image, strict=True))[1:]))


def _is_fully_boxed(record: Record) -> bool:
    return set(record["tags"]) <= {box["category_id"] for box in true_boxes(record)}


def collect_truths(records: list[Record]) -> Truths:
    """The true boxes of the images in which every tag has one."""
    found = [(i, box) for i, record in enumerate(records) if _is_fully_boxed(record) for box in true_boxes(record)]
    return Truths(
        np.array([image for image, _ in found], int),
        np.array([box["category_id"] for _, box in found], int),
        np.array([true_corners(box) for _, box in found], float).reshape(-1, 4),
        np.array([is_ignored(box) for _, box in found], bool),
    )


def _each_image(best: Detections, overlaps: np.ndarray, images: int, classes: int) -> Iterator[np.ndarray]:
    """(2, C) for each image in turn: the score of each class's best box, and its overlap with the truth."""
    order = np.argsort(best.images, kind="stable")
    for rows in np.split(order, best.images[order].searchsorted(np.arange(1, images))):
        table = np.zeros((2, classes))
        table[:, best.classes[rows]] = best.scores[rows], overlaps[rows]
        yield table


def _image_result(record: Record, classes: list[str], scores: np.ndarray, overlaps: np.ndarray | None) -> ImageResult:
    tags = record["tags"]
    errors = scores.copy()
    errors[tags] = 1 - scores[tags]
    worst = int(errors.argmax())
    reason = f"{'tagged' if worst in tags else 'not tagged'} {classes[worst]}, which scores {scores[worst]:.2f}"
    quality = 1 - errors[worst] if overlaps is None else overlaps[tags].mean() if tags else None
    return ImageResult(record["file_name"], [classes[tag] for tag in tags], quality, float(errors[worst]), reason)


def score_detections(
    records: list[Record],
    classes: list[str],
    found: Detections,
    best: Detections,
    year: int | None,
    shown: Detections | None = None,
) -> Scores:
    """`best` holds at most one box per image and class. `year` is VOC's, if the data is.

    Precision, recall and the counts are those of the `shown` detections, by default all.
    """
    if any(record.get("unlabelled") for record in records):
        return Scores(dict.fromkeys(SUMMARY), {})
    truths, boxed = collect_truths(records), np.array([_is_fully_boxed(record) for record in records])
    matches = Matches.of(found.select(boxed[found.images]), truths)
    ap = {iou: matches.box_ap(len(classes), year == 2007, iou) for iou in COCO_IOUS}
    columns = {
        "AP": ap[HIT_IOU],
        "CorLoc": corloc(best, truths, len(classes)),
        "image_AP": image_ap(best, [record["tags"] for record in records], len(classes)),
    }
    confusions, images = Counter[tuple[str, str]](), []
    tables = _each_image(best, match(best, truths)[0], len(records), len(classes))
    for record, is_boxed, (scores, overlaps) in zip(records, boxed, tables, strict=True):
        images.append(_image_result(record, classes, scores, overlaps if is_boxed and len(truths.boxes) else None))
        if record["tags"] and scores.max() > 0 and scores.argmax() not in record["tags"]:
            confusions[classes[min(record["tags"], key=scores.__getitem__)], classes[scores.argmax()]] += 1
    means = {name.replace("AP", "mAP"): values for name, values in columns.items()}
    means |= {"AP75": ap[0.75], "AP": [*values for values in ap.values()]}
    figures = {name: mean_of_known(values) for name, values in means.items()}
    figures |= (matches if shown is None else Matches.of(shown.select(boxed[shown.images]), truths)).tally()
    return Scores(
        {name: figures[name] for name in SUMMARY},
        {label: {name: values[index] for name, values in columns.items()} for index, label in enumerate(classes)},
        confusions,
        images,
    )


class DetectionEvaluator(Evaluator):
    """AP is 11-point for VOC 2007 and the area under the curve otherwise. `output_dir` gets VOC's result files too."""

    task = "bbox"

    def __init__(self, dataset_name: str, output_dir: str | Path | None = None, shown: Keep | None = None) -> None:
        """`shown` says which detections a user gets; by default, all."""
        super().__init__(dataset_name, output_dir)
        self.shown = shown

    def keep(self, record: Record, output: dict[str, Any]) -> tuple[Detections, Detections]:
        found, best = read_output(output)
        wanted = np.isin(best.classes, [*record["tags"], *(box["category_id"] for box in record["annotations"])])
        wanted[np.argsort(-best.scores, kind="stable")[:CLASSES_KEPT]] = True
        return found, best.select(wanted)

    def score(self, kept: list[tuple[Detections, Detections]]) -> Scores:
        found, best = (concatenate(list(each)) for each in zip(*kept, strict=True))
        if self.output:
            write_voc_results(self.output, found, self.records, self.classes, self.metadata.get("split") or "all")
        shown = self.shown and concatenate([self.shown.detections(each) for each, _ in kept])
        return score_detections(self.records, self.classes, found, best, self.metadata.get("year"), shown)
