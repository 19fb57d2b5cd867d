"""What each patch of the student's map is taught. P patches, N boxes, C classes."""

import torch
import torch.nn.functional as F
from detectron2.structures import Instances
from torch import Tensor
from torchvision.ops import box_iou

from ..losses import giou_loss
from .head import DenseOutput
from .masks import cell_centres

SPREAD = 0.25  # Of the bell that weighs a box's points, as a share of its sides.


def quality_focal_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Li et al. 2020, element by element."""
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none") * (logits.sigmoid() - targets) ** 2


def centrality(points: Tensor, boxes: Tensor) -> Tensor:
    """(P, N): 1 at a box's centre, falling to 0 outside. The thinnest box still holds a point."""
    sides = (boxes[:, 2:] - boxes[:, :2]).clamp(min=1.5)
    places = (points[:, None] - (boxes[:, :2] + boxes[:, 2:]) / 2) / sides
    return (-places.square().sum(2) / (2 * SPREAD**2)).exp() * (places.abs() < 0.5).all(2)


def shadow_loss(logits: Tensor, spans: Tensor) -> Tensor:
    """(P,) from (P, length) logits: how far each is from the share of a cell that a (P, 2) span covers."""
    starts = torch.arange(logits.shape[1], device=logits.device)
    covered = (spans[:, 1:].minimum(starts + 1) - spans[:, :1].maximum(starts)).clamp(min=0)
    return F.binary_cross_entropy_with_logits(logits, covered, reduction="none").sum(1) / (covered.sum(1) + 2)


def dense_losses(output: DenseOutput, boxes: Instances, patch: float) -> dict[str, Tensor]:
    """Every patch in a box learns it, and to score the IoU of its own box times the box's weight. Others score 0.

    `boxes` have `gt_boxes`, `gt_classes` and perhaps `gt_weights`. Inside one of weight 0, its class is not taught.
    One that is false in `gt_extents` teaches scores alone. The losses are sums, in which a box counts by the fourth
    root of its area, so that small things matter.
    """
    corners, classes = boxes.gt_boxes.tensor / patch, boxes.gt_classes
    trust, extents = (
        boxes.get_fields().get(name, torch.ones_like(corners[:, 0])) for name in ("gt_weights", "gt_extents")
    )
    near = centrality(cell_centres(output.rows.shape[1], output.columns.shape[1], corners), corners)
    one_hot = F.one_hot(classes, output.logits.shape[1]).float()
    weights = (((near > 0) & (trust == 0)).float() @ one_hot == 0).float()
    if not len(boxes):
        scores, nothing = quality_focal_loss(output.logits, torch.zeros_like(weights)), output.boxes.sum() * 0
        return {"loss_scores": scores.sum(), "loss_boxes": nothing, "loss_masks": nothing}
    near = near * (trust > 0)
    # Where boxes overlap, the surer and the smaller wins.
    owners = (near.square() / near.sum(0).clamp(min=1e-6) * trust**3).argmax(1)
    near = near * F.one_hot(owners, len(boxes))
    sizes = (corners[:, 2:] - corners[:, :2]).prod(1).sqrt()
    shares = (near.square() / near.square().sum(0).clamp(min=1e-12)) @ (3 * sizes.clamp(1.5, 20).sqrt())
    near, wanted, trust = near.sum(1), corners[owners], trust[owners]
    own = one_hot[owners] * (near > 0)[:, None]
    overlaps = box_iou(output.boxes.detach(), corners).gather(1, owners[:, None])[:, 0]
    quality = overlaps * (2 * near).clamp(max=1) * trust
    weights = torch.lerp(weights, shares.clamp(min=0.3)[:, None], own)
    shares = shares * trust * extents[owners]
    misfit = giou_loss(output.boxes, wanted) + giou_loss(output.guesses, wanted) / 2
    shadows = shadow_loss(output.columns, wanted[:, 0::2]) + shadow_loss(output.rows, wanted[:, 1::2])
    return {
        "loss_scores": (quality_focal_loss(output.logits, own * quality[:, None]) * weights).sum(),
        "loss_boxes": (misfit * shares).sum(),
        "loss_masks": (shadows * shares).sum() / 4,
    }
