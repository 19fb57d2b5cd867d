"""From a teacher's scores to an agent's labels.

A miner is a function `(boxes (R, 4), scores (R, T)) -> (rows, columns)`, where the T columns are the image's
tags. It returns the seeds: proposal `rows[i]` stands for an object of tag `columns[i]`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from detectron2.utils.registry import Registry
from torch import Tensor
from torchvision.ops import box_iou

MINER_REGISTRY = Registry("MINER")
SEED_CANDIDATES, SEED_OVERLAP = 0.15, 0.2
SEED_FLOOR = 0.3  # As a share of the best score.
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


@MINER_REGISTRY.register()
def best_box(boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Eq. 3: the best proposal of each tag."""
    return scores.argmax(0), torch.arange(scores.shape[1], device=scores.device)


@MINER_REGISTRY.register()
def several_seeds(boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """MIST's rule, with a floor: of a tag's best proposals, each that barely overlaps every better one."""
    values, rows = scores.T.sort(dim=1, descending=True, stable=True)
    count = math.ceil(SEED_CANDIDATES * len(boxes))
    values, rows = values[:, :count], rows[:, :count]
    crowded = torch.stack([(box_iou(each, each) >= SEED_OVERLAP).tril(-1).any(1) for each in boxes[rows]])
    columns, ranks = (~crowded & (values >= SEED_FLOOR * values[:, :1])).nonzero(as_tuple=True)
    return rows[columns, ranks], columns


def supervise(boxes: Tensor, scores: Tensor, tags: Tensor, miner: Miner, thresholds: Thresholds) -> Supervision:
    """Eq. 4 and 9. Each proposal follows the seed that it overlaps most, the first of equals, with its weight.

    `scores` is (R, C), and `tags` holds the indices of the classes present, ascending.
    """
    tagged_scores = scores[:, tags]
    rows, columns = miner(boxes, tagged_scores)
    overlaps, nearest = box_iou(boxes, boxes[rows]).nan_to_num().max(1)
    labels = torch.where(overlaps >= thresholds.positive, tags[columns][nearest], scores.shape[1])
    weights = tagged_scores[rows, columns][nearest] * (overlaps >= thresholds.ignore)
    return Supervision(labels, weights, boxes[rows][nearest])
