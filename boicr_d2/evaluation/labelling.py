"""Which detections are worth a person's attention."""

from typing import NamedTuple, Self

import numpy as np
import torch
from detectron2.config import CfgNode

from ..modeling.proposals.boxes import nesting
from .metrics import Detections


def drop_nested(found: Detections, share: float) -> Detections:
    """Of two boxes of a class, one inside the other by `share`, keep the better. `found` is one image's, best first."""
    boxes = torch.from_numpy(found.boxes)
    clash = (nesting(boxes, boxes).numpy() >= share) & (found.classes[:, None] == found.classes)
    keep = np.zeros(len(boxes), bool)
    for row in range(len(keep)):
        keep[row] = not clash[row, keep].any()
    return found.select(keep)


class Keep(NamedTuple):
    score: float
    tidy: bool
    nested_share: float = 0.8

    @classmethod
    def from_config(cls, cfg: CfgNode) -> Self:
        return cls(cfg.BOICR.KEEP_SCORE, cfg.BOICR.TIDY_LABELS, cfg.BOICR.NESTED_SHARE)

    def detections(self, found: Detections) -> Detections:
        """Those of one image's detections that are good enough to show."""
        found = found.select(found.scores > self.score)
        return drop_nested(found, self.nested_share) if self.tidy else found

    def labels(self, found: Detections, best: Detections, tags: list[int]) -> Detections:
        """The same for the image's tags only. A tag is known to be there, so it may get its best box in any case."""
        found = self.detections(found.select(np.isin(found.classes, tags)))
        missed = best.select(np.isin(best.classes, tags) & ~np.isin(best.classes, found.classes) & self.tidy)
        return Detections(*map(np.concatenate, zip(found, missed, strict=True)))
