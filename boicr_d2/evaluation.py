"""Scoring a detector: AP and CorLoc where the data has boxes, and the AP of its tags everywhere."""

from collections import Counter
from typing import Any

import numpy as np
from detectron2.structures import Instances

from weak_d2.data.dataset import Record, true_corners
from weak_d2.scores import Evaluator, Scores, Verdict, mean_of_known

from .metrics import Detections, Truths, average_precision, best_of_each_class, box_ap, corloc, match
from .result_files import write_voc_results


def to_detections(instances: Instances) -> Detections:
    columns = (instances.pred_classes, instances.pred_boxes.tensor, instances.scores)
    return Detections(np.zeros(len(instances), int), *(column.cpu().numpy() for column in columns))


def concatenate(per_image: list[Detections]) -> Detections:
    images = np.repeat(np.arange(len(per_image)), [len(each.scores) for each in per_image])
    return Detections(images, *map(np.concatenate, list(zip(*per_image, strict=True))[1:]))


def _is_fully_boxed(record: Record) -> bool:
    return set(record["tags"]) <= {box["category_id"] for box in record["annotations"]}


def collect_truths(records: list[Record]) -> Truths:
    """The true boxes of the images in which every tag has one."""
    found = [(i, box) for i, record in enumerate(records) if _is_fully_boxed(record) for box in record["annotations"]]
    return Truths(
        np.array([image for image, _ in found], int),
        np.array([box["category_id"] for _, box in found], int),
        np.array([true_corners(box) for _, box in found], float).reshape(-1, 4),
        np.array([box.get("difficult") or box.get("iscrowd") for _, box in found], bool),
    )


def _verdict(record: Record, classes: list[str], scores: np.ndarray, overlaps: np.ndarray | None) -> Verdict:
    """From the score of each class's best box, and its overlap with the truth if that is known."""
    tags = record["tags"]
    errors = scores.copy()
    errors[tags] = 1 - scores[tags]
    worst = int(errors.argmax())
    reason = f"{'tagged' if worst in tags else 'not tagged'} {classes[worst]}, which scores {scores[worst]:.2f}"
    quality = 1 - errors[worst] if overlaps is None else overlaps[tags].mean() if tags else None
    return Verdict(record["file_name"], [classes[tag] for tag in tags], quality, float(errors[worst]), reason)


def _confusions(records: list[Record], classes: list[str], scores: np.ndarray) -> Counter[tuple[str, str]]:
    """Pairs of an image's weakest tag, and a class that it is not tagged with yet scores highest."""
    return Counter(
        (classes[min(record["tags"], key=row.__getitem__)], classes[row.argmax()])
        for record, row in zip(records, scores, strict=True)
        if record["tags"] and row.max() > 0 and row.argmax() not in record["tags"]
    )


def score_detections(
    records: list[Record], classes: list[str], found: Detections, best: Detections, year: int | None
) -> Scores:
    """`best` holds at most one box per image and class. `year` is VOC's, if the data is."""
    if any(record.get("unlabelled") for record in records):
        return Scores(dict.fromkeys(("mAP", "CorLoc", "image_mAP")), {})
    truths = collect_truths(records)
    boxed = np.array([_is_fully_boxed(record) for record in records])
    image_scores, overlaps, tagged = (np.zeros((len(records), len(classes)), kind) for kind in ("f4", "f4", bool))
    image_scores[best.images, best.classes] = best.scores
    overlaps[best.images, best.classes] = match(best, truths)[0]
    for row, record in zip(tagged, records, strict=True):
        row[record["tags"]] = True
    # Among equal scores, negatives rank first: a tie must not earn precision.
    rankings = (truth[np.lexsort((truth, -scores))] for truth, scores in zip(tagged.T, image_scores.T, strict=True))
    columns = {
        "AP": box_ap(found.select(boxed[found.images]), truths, len(classes), eleven_points=year == 2007),
        "CorLoc": corloc(best, truths, len(classes)),
        "image_AP": [average_precision(hits, hits.sum(), eleven_points=False) for hits in rankings],
    }
    return Scores(
        {name.replace("AP", "mAP"): mean_of_known(values) for name, values in columns.items()},
        {label: {name: values[index] for name, values in columns.items()} for index, label in enumerate(classes)},
        _confusions(records, classes, image_scores),
        [
            _verdict(record, classes, image_scores[i], overlaps[i] if boxed[i] and len(truths.boxes) else None)
            for i, record in enumerate(records)
        ],
    )


class DetectionEvaluator(Evaluator):
    """AP is 11-point for VOC 2007 and the area under the curve otherwise. `output_dir` gets VOC's result files."""

    task = "bbox"

    def keep(self, inputs: dict[str, Any], output: dict[str, Any]) -> tuple[Detections, Detections]:
        found = to_detections(output["instances"])
        return found, to_detections(output["best"]) if "best" in output else best_of_each_class(found)

    def score(self, kept: list[tuple[Detections, Detections]]) -> Scores:
        found, best = (concatenate(list(each)) for each in zip(*kept, strict=True))
        if self.output_dir:
            write_voc_results(self.output_dir, found, self.records, self.classes, self.metadata.get("split") or "all")
        return score_detections(self.records, self.classes, found, best, self.metadata.get("year"))
