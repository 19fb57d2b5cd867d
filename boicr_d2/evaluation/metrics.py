"""PASCAL VOC's AP and CorLoc, on whole arrays and at full score precision.

Boxes are x0, y0, x1, y1 between pixels, so their plain areas are VOC's inclusive ones.
"""

from typing import NamedTuple

import numpy as np

from weak_d2.ops.boxes import paired_iou

HIT_IOU = 0.5
COCO_IOUS = [percent / 100 for percent in range(50, 100, 5)]


class Detections(NamedTuple):
    images: np.ndarray
    classes: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray

    def select(self, rows: np.ndarray) -> Detections:
        return Detections(*(column[rows] for column in self))


class Truths(NamedTuple):
    images: np.ndarray
    classes: np.ndarray
    boxes: np.ndarray
    difficult: np.ndarray


def _groups(boxes: Detections | Truths) -> np.ndarray:
    """One number for each pair of image and class."""
    return boxes.images.astype(np.int64) << 32 | boxes.classes


def match(detections: Detections, truths: Truths) -> tuple[np.ndarray, np.ndarray]:
    """Each detection's highest IoU with a true box of its image and class, and that box's index (or -1)."""
    order = np.argsort(_groups(truths), kind="stable")
    groups, wanted = _groups(truths)[order], _groups(detections)
    first, end = groups.searchsorted(wanted, "left"), groups.searchsorted(wanted, "right")
    best, nearest = np.zeros(len(first)), np.full(len(first), -1)
    rows = np.flatnonzero(first < end)
    while len(rows):  # Round n compares each detection with the n-th true box of its group.
        candidates = order[first[rows]]
        overlaps = paired_iou(detections.boxes[rows], truths.boxes[candidates])
        better = overlaps > best[rows]
        best[rows[better]], nearest[rows[better]] = overlaps[better], candidates[better]
        first[rows] += 1
        rows = rows[first[rows] < end[rows]]
    return best, nearest


def average_precision(hits: np.ndarray, positives: int, eleven_points: bool) -> float | None:
    """In percent, of a ranking in which `hits` marks the true positives."""
    if not positives:
        return None
    found = np.cumsum(hits)
    envelope = np.maximum.accumulate((found / np.arange(1, len(hits) + 1))[::-1])[::-1]
    if not eleven_points:
        return float(100 * envelope[hits].sum() / positives)
    reached = np.searchsorted(found / positives, np.arange(0, 1.1, 0.1))
    return float(100 * np.append(envelope, 0)[reached].mean())


class Matches(NamedTuple):
    """Detections, best first, with what `match` finds for each."""

    ranked: Detections
    overlaps: np.ndarray
    nearest: np.ndarray
    truths: Truths

    @classmethod
    def of(cls, detections: Detections, truths: Truths) -> Matches:
        ranked = detections.select(np.argsort(-detections.scores, kind="stable"))
        return cls(ranked, *match(ranked, truths), truths)

    def judge(self, iou: float = HIT_IOU) -> tuple[np.ndarray, np.ndarray]:
        """The rows that count, which those on a difficult object do not, and which of these are hits."""
        nearest = np.where(self.overlaps > iou, self.nearest, -1)
        close, hits = np.flatnonzero(nearest >= 0), np.zeros(len(nearest), bool)
        hits[close[np.unique(nearest[close], return_index=True)[1]]] = True  # A true box counts for its best only.
        counted = np.flatnonzero(~np.append(self.truths.difficult, False)[nearest])
        return counted, hits[counted]

    def box_ap(self, num_classes: int, eleven_points: bool, iou: float = HIT_IOU) -> list[float | None]:
        rows, hits = self.judge(iou)
        classes, truths = self.ranked.classes[rows], self.truths
        positives = np.bincount(truths.classes[~truths.difficult], minlength=num_classes)
        return [average_precision(hits[classes == c], positives[c], eleven_points) for c in range(num_classes)]

    def tally(self) -> dict[str, float | None]:
        """In percent, over all objects. `count_error` adds up how far each image's count of each class is off."""
        rows, hits = self.judge()
        wanted = _groups(self.truths)[~self.truths.difficult]
        _, places = np.unique(np.concatenate([_groups(self.ranked)[rows], wanted]), return_inverse=True)
        surplus = np.bincount(places, np.repeat([1, -1], [len(rows), len(wanted)]))
        shares = {
            "precision": (hits.sum(), len(hits) if len(wanted) else 0),
            "recall": (hits.sum(), len(wanted)),
            "count_error": (np.abs(surplus).sum(), len(wanted)),
        }
        return {name: float(100 * part / whole) if whole else None for name, (part, whole) in shares.items()}

    def best_threshold(self) -> float | None:
        """The score above which F1 is highest: the middle of those within 2% of it, as its peak is mostly noise."""
        rows, hits = self.judge()
        if not hits.any():
            return None
        f1 = np.cumsum(hits) / (np.arange(1, len(hits) + 1) + np.sum(~self.truths.difficult))
        good, scores = np.flatnonzero(f1 >= 0.98 * f1.max()), np.append(self.ranked.scores[rows], 0)
        return float(scores[good[0]] + scores[good[-1] + 1]) / 2


def best_of_each_class(detections: Detections) -> Detections:
    ranked = detections.select(np.argsort(-detections.scores, kind="stable"))
    return ranked.select(np.unique(_groups(ranked), return_index=True)[1])


def corloc(best: Detections, truths: Truths, num_classes: int) -> list[float | None]:
    """Per class, the percentage of the images holding it in which its best box hits. Difficult objects count."""
    hits = np.bincount(best.classes[match(best, truths)[0] > HIT_IOU], minlength=num_classes)
    holding = np.bincount(truths.classes[np.unique(_groups(truths), return_index=True)[1]], minlength=num_classes)
    return [float(100 * hit / images) if images else None for hit, images in zip(hits, holding, strict=True)]


def image_ap(best: Detections, tags: list[list[int]], num_classes: int) -> list[float | None]:
    """Per class, the AP of images ranked by their best box. A class on every image ranks nothing, and has none."""
    tagged = np.array([image << 32 | tag for image, each in enumerate(tags) for tag in each], np.int64)
    positives = np.bincount(tagged & 0xFFFFFFFF, minlength=num_classes)
    scored = best.select(best.scores > 0)
    hits = np.isin(_groups(scored), tagged)
    order = np.lexsort(
        (hits, -scored.scores, scored.classes)
    )  # Among equals negatives come first: a tie earns nothing.
    rankings = np.split(hits[order], scored.classes[order].searchsorted(np.arange(1, num_classes)))
    results = []
    for ranking, count in zip(rankings, positives, strict=True):
        unscored = np.arange(len(ranking), len(tags)) >= len(tags) - (count - ranking.sum())
        results.append(average_precision(np.append(ranking, unscored), int(count) if count < len(tags) else 0, False))
    return results
