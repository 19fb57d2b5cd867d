"""What each point of the student's map is taught. P points, N boxes, C classes."""

import torch
import torch.nn.functional as F
from detectron2.structures import Instances
from torch import Tensor
from torchvision.ops import generalized_box_iou_loss

from .head import DenseOutput

SPREAD = 0.25  # Of the bell that weighs a box's points, as a share of its sides.


def quality_focal_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Li et al. 2020, element by element."""
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none") * (logits.sigmoid() - targets) ** 2


def centrality(points: Tensor, boxes: Tensor, stride: float) -> Tensor:
    """(P, N): 1 at a box's centre, falling to 0 outside. The thinnest box still holds a point."""
    sides = (boxes[:, 2:] - boxes[:, :2]).clamp(min=1.5 * stride)
    places = (points[:, None] - (boxes[:, :2] + boxes[:, 2:]) / 2) / sides
    return (-places.square().sum(2) / (2 * SPREAD**2)).exp() * (places.abs() < 0.5).all(2)


def _paired_iou(first: Tensor, second: Tensor) -> Tensor:
    shared = (first[:, 2:].minimum(second[:, 2:]) - first[:, :2].maximum(second[:, :2])).clamp(min=0).prod(1)
    return shared / (sum((each[:, 2:] - each[:, :2]).prod(1) for each in (first, second)) - shared)


def dense_losses(output: DenseOutput, boxes: Instances, stride: float) -> dict[str, Tensor]:
    """Every point in a box learns it, and to score the IoU of its own guess times the box's weight. Others score 0.

    `boxes` have `gt_boxes`, `gt_classes` and `gt_weights`. Inside one of weight 0, its class is not taught. The losses
    are sums, in which a box counts by the fourth root of its area, so that small things matter.
    """
    corners, classes, trust = boxes.gt_boxes.tensor, boxes.gt_classes, boxes.gt_weights
    near, one_hot = centrality(output.points, corners, stride), F.one_hot(classes, output.logits.shape[1]).float()
    weights = (((near > 0) & (trust == 0)).float() @ one_hot == 0).float()
    if not len(boxes):
        scores = quality_focal_loss(output.logits, torch.zeros_like(weights))
        return {"loss_scores": scores.sum(), "loss_boxes": output.boxes.sum() * 0}
    near = near * (trust > 0)
    # Where boxes overlap, the surer and the smaller wins.
    owners = (near.square() / near.sum(0).clamp(min=1e-6) * trust**3).argmax(1)
    near = near * F.one_hot(owners, len(boxes))
    sizes = (corners[:, 2:] - corners[:, :2]).prod(1).sqrt() / stride
    shares = (near.square() / near.square().sum(0).clamp(min=1e-12)) @ (2 * sizes.clamp(2, 40).sqrt())
    near, wanted = near.sum(1), corners[owners]
    own = one_hot[owners] * (near > 0)[:, None]
    quality = _paired_iou(output.boxes.detach(), wanted) * (2 * near).clamp(max=1) * trust[owners]
    weights = torch.lerp(weights, (2 * shares).clamp(min=0.3)[:, None], own)
    return {
        "loss_scores": (quality_focal_loss(output.logits, own * quality[:, None]) * weights).sum(),
        "loss_boxes": 2 * (generalized_box_iou_loss(output.boxes, wanted) * shares * trust[owners]).sum(),
    }
