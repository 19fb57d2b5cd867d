"""From seeds to what each proposal is taught.

An assigner is a function `(boxes (R, 4), seeds, thresholds, background) -> Targets`. `seeds` are `Instances` with
`gt_boxes`, `gt_classes` and `gt_weights`, at least one; `background` is the index after the last class.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from detectron2.structures import Instances
from detectron2.utils.registry import Registry
from torch import Tensor
from torchvision.ops import box_iou

from .thresholds import Thresholds

ASSIGNER_REGISTRY = Registry("ASSIGNER")
type Assigner = Callable[[Tensor, Instances, Thresholds, int], Targets]


class Targets(NamedTuple):
    gt_classes: Tensor  # (R,)
    weights: Tensor  # (R,) 0 where ignored
    matched_idxs: Tensor  # (R,) the seed that each proposal follows


@ASSIGNER_REGISTRY.register()
def nearest_seed(boxes: Tensor, seeds: Instances, thresholds: Thresholds, background: int) -> Targets:
    """Eq. 4 and 9. Each proposal follows the seed that it overlaps most, the first of equals, with its weight."""
    overlaps, nearest = box_iou(boxes, seeds.gt_boxes.tensor).nan_to_num().max(1)
    classes = torch.where(overlaps >= thresholds.positive, seeds.gt_classes[nearest], background)
    return Targets(classes, seeds.gt_weights[nearest] * (overlaps >= thresholds.ignore), nearest)


def _balance(
    assigner: Assigner, positive_share: float, boxes: Tensor, seeds: Instances, thresholds: Thresholds, background: int
) -> Targets:
    targets = assigner(boxes, seeds, thresholds, background)
    positive = targets.gt_classes != background
    groups = 2 * targets.matched_idxs + positive
    sizes = groups.new_zeros(2 * len(seeds)).index_add_(0, groups, (targets.weights > 0).long()).clamp(min=1)
    factors = torch.where(positive, positive_share, 1 - positive_share) * len(groups) / sizes[groups]
    return targets._replace(weights=targets.weights * factors)


def with_balanced_seeds(assigner: Assigner, positive_share: float = 1 / 6) -> Assigner:
    """Makes every seed count alike. A large one has far more followers, so agents drift to large boxes."""
    return partial(_balance, assigner, positive_share)
