"""Which detections are worth a person's attention."""

import numpy as np
import torch
from detectron2.config import CfgNode

from .metrics import Detections
from .proposals.boxes import nesting

NESTED_SHARE = 0.8


def drop_nested(found: Detections) -> Detections:
    """Of two boxes of a class, one mostly inside the other, keep the better. `found` is one image's, best first."""
    boxes = torch.from_numpy(found.boxes)
    clash = (nesting(boxes, boxes).numpy() >= NESTED_SHARE) & (found.classes[:, None] == found.classes)
    keep = np.zeros(len(boxes), bool)
    for row in range(len(keep)):
        keep[row] = not clash[row, keep].any()
    return found.select(keep)


def choose_detections(found: Detections, cfg: CfgNode) -> Detections:
    """Those of one image's detections that are good enough to show."""
    found = found.select(found.scores > cfg.BOICR.KEEP_SCORE)
    return drop_nested(found) if cfg.BOICR.TIDY_LABELS else found


def choose_labels(found: Detections, best: Detections, tags: list[int], cfg: CfgNode) -> Detections:
    """The same for the image's tags only. A tag is known to be there, so it may get its best box in any case."""
    found = choose_detections(found.select(np.isin(found.classes, tags)), cfg)
    missed = best.select(np.isin(best.classes, tags) & ~np.isin(best.classes, found.classes) & cfg.BOICR.TIDY_LABELS)
    return Detections(*map(np.concatenate, zip(found, missed, strict=True)))
