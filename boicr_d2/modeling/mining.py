"""From a teacher's scores to an agent's labels.

A miner is a function `(boxes (R, 4), scores (R, T)) -> (rows, columns)`, where the T columns are the image's
tags. It returns the seeds: proposal `rows[i]` stands for an object of tag `columns[i]`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.utils.registry import Registry
from torch import Tensor
from torchvision.ops import box_iou

from ..proposals.boxes import nesting

MINER_REGISTRY = Registry("MINER")
MAX_SEEDS, SEED_NESTING = 6, 0.4
SEED_FLOOR = 0.4  # As a share of the best score.
POSITIVE_SHARE = 1 / 6  # Of a balanced seed's weight.
Miner = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


class Thresholds(NamedTuple):
    positive: float  # lambda
    ignore: float  # lambda_ign


class Supervision(NamedTuple):
    labels: Tensor  # (R,) classes, C for background
    weights: Tensor  # (R,) 0 where ignored
    seed_boxes: Tensor  # (R, 4) the seed that each proposal follows


def adaptive_lambda(step: int, last_step: int, l_b: float, final: float = 0.5) -> float:
    """Eq. 7."""
    return final * math.log1p(step / l_b) / math.log1p(last_step / l_b)


def adaptive_lambda_ign(positive: float, lambda_max: float) -> float:
    """Eq. 8."""
    return lambda_max - positive


@dataclass
class ThresholdSchedule:
    """lambda and lambda_ign at each step, from the `BOICR` config node."""

    settings: CfgNode
    last_step: int

    def __call__(self, step: int) -> Thresholds:
        settings = self.settings
        positive = settings.LAMBDA
        if settings.ADAPTIVE_LAMBDA:
            positive = adaptive_lambda(step, self.last_step, settings.L_B, settings.LAMBDA)
        ignore = settings.LAMBDA_IGN
        if settings.ADAPTIVE_LAMBDA_IGN:
            ignore = adaptive_lambda_ign(positive, settings.LAMBDA_MAX)
        return Thresholds(positive, min(ignore, positive) if settings.POSITIVES_FIRST else ignore)


@MINER_REGISTRY.register()
def best_box(boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Eq. 3: the best proposal of each tag."""
    return scores.argmax(0), torch.arange(scores.shape[1], device=scores.device)


@MINER_REGISTRY.register()
def several_seeds(boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """A tag's best proposal, then the best that lies apart from those taken, for as long as it scores well."""
    remaining, rounds = scores, []
    for _ in range(MAX_SEEDS):
        rounds.append(remaining.max(0))
        remaining = remaining.masked_fill(nesting(boxes, boxes[rounds[-1].indices]) > SEED_NESTING, -1)
    values, rows = (torch.stack(each, dim=1) for each in zip(*rounds, strict=True))
    columns, ranks = (values >= SEED_FLOOR * values[:, :1]).nonzero(as_tuple=True)
    return rows[columns, ranks], columns


def supervise(
    boxes: Tensor, scores: Tensor, tags: Tensor, miner: Miner, thresholds: Thresholds, balanced: bool = False
) -> Supervision:
    """Eq. 4 and 9. Each proposal follows the seed that it overlaps most, the first of equals, with its weight.

    `scores` is (R, C), and `tags` holds the indices of the classes present, ascending.
    """
    tagged_scores = scores[:, tags]
    rows, columns = miner(boxes, tagged_scores)
    overlaps, nearest = box_iou(boxes, boxes[rows]).nan_to_num().max(1)
    positive, heeded = overlaps >= thresholds.positive, overlaps >= thresholds.ignore
    labels = torch.where(positive, tags[columns][nearest], scores.shape[1])
    weights = tagged_scores[rows, columns][nearest] * heeded
    if balanced:
        weights = weights * _balance(nearest, positive, heeded, len(rows))
    return Supervision(labels, weights, boxes[rows][nearest])


def _balance(nearest: Tensor, positive: Tensor, heeded: Tensor, seeds: int) -> Tensor:
    """Factors that make every seed count alike. A large one has far more followers, so agents drift to large boxes."""
    groups = 2 * nearest + positive
    sizes = groups.new_zeros(2 * seeds).index_add_(0, groups, heeded.long()).clamp(min=1)
    return torch.where(positive, POSITIVE_SHARE, 1 - POSITIVE_SHARE) * len(groups) / sizes[groups]
