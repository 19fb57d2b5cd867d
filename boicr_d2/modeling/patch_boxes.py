"""A second opinion on proposals: every patch names the box of the object that it belongs to."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from timm.layers import LayerNorm2d
from torch import Tensor, nn
from torchvision.ops import box_iou, clip_boxes_to_image

from weak_d2.utils.errors import UserError

from .extra_heads import EXTRA_HEAD_REGISTRY, ExtraHead, HeadOutputs, Supervision
from .losses import giou_loss
from .miners import mine
from .patches import PATCHES, patch_shape
from .region_means import region_means, to_cells
from .scenes import Scene, cell_centres, point_weights, vary
from .selection import vote


def _layer(width: int, outputs: int, kernel: int, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv2d(width, outputs, kernel, padding=kernel // 2 * dilation, dilation=dilation)
    return nn.Sequential(LayerNorm2d(width), nn.GELU(), convolution)


def support(boxes: Tensor, patch_boxes: Tensor, maps: Tensor) -> Tensor:
    """(R, C): how far the patches of each class name each of (R, 4) boxes, against how many it holds.

    It is low for a part, whose patches name the whole, and for a group, whose patches name its members.
    """
    cells = to_cells(boxes, 1)
    held = region_means(maps, cells) * (cells[:, 2:] - cells[:, :2]).prod(1, keepdim=True)
    return (box_iou(boxes, patch_boxes.flatten(0, 1)).square() @ maps.flatten(0, 1)).float() / held.clamp(min=1e-3)


def _class_maps(outputs: HeadOutputs) -> Tensor:
    if outputs.teacher.maps is None:
        raise UserError("BOICR.PATCH_BOXES needs a teacher that gives maps, such as BOICR.TEACHER PatchTeacher.")
    return outputs.teacher.maps


@EXTRA_HEAD_REGISTRY.register()
class PatchBoxes(ExtraHead):
    """It learns from the agents' seeds, for all classes at once."""

    name, reads_patches = "patch_boxes", True

    @configurable
    def __init__(
        self,
        *,
        patches: ShapeSpec,
        width: int,
        dilations: Sequence[int],
        first_reach: float,
        full_support: float,
        support_power: float,
    ) -> None:
        super().__init__()
        self.stride, self.first_reach = patches.stride, first_reach
        self.full_support, self.support_power = full_support, support_power
        self.projection = nn.Linear(patches.channels, width)
        self.blocks = nn.ModuleList(_layer(width, width, 3, dilation) for dilation in dilations)
        self.log_reach = _layer(width, 4, 1)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec], box_width: int) -> dict[str, Any]:
        settings = {key.lower(): value for key, value in cfg.BOICR.PATCH_BOX_HEAD.items()}
        return settings | {"patches": patch_shape(input_shape, cfg.MODEL.ROI_HEADS.IN_FEATURES)}

    def _name_boxes(self, patches: Tensor) -> Tensor:
        """(H, W, 4) in cells."""
        hidden = patches.float().contiguous().permute(2, 0, 1)[None]
        for block in self.blocks:
            hidden = hidden + block(hidden)
        reach = self.log_reach(hidden)[0].permute(1, 2, 0).float().clamp(max=3).exp() * self.first_reach
        centres = cell_centres(reach.shape, reach.device)
        return torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], dim=2)

    def forward(self, patches: Tensor, boxes: Tensor, maps: Tensor) -> Tensor:
        """(R, C) factors from 0 to 1, for boxes in pixels."""
        on_grid = clip_boxes_to_image(boxes / self.stride, maps.shape[:2])
        found = support(on_grid, self._name_boxes(self.projection(patches)), maps)
        return (found / self.full_support).clamp(max=1) ** self.support_power

    def refine(self, outputs: HeadOutputs, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        return boxes, scores * self(outputs.features[PATCHES], boxes, _class_maps(outputs))

    def losses(
        self, outputs: HeadOutputs, boxes: Tensor, scores: Tensor, supervision: Supervision
    ) -> dict[str, Tensor]:
        """Its seeds are those that all agents together give, placed as detections are."""
        size = supervision.seeds[-1].image_size
        seeds, moved = (
            mine(supervision.miner, outputs.proposals, scores, supervision.tags, size),
            clip_boxes_to_image(boxes, size),
        )
        rows = box_iou(seeds.gt_boxes.tensor, outputs.proposals).argmax(1)
        placed, maps = vote(moved[rows], seeds.gt_classes, moved, scores), _class_maps(outputs)[..., seeds.gt_classes]
        return {"loss_patch_boxes": self.loss(outputs.features[PATCHES], placed, seeds.gt_weights, maps)}

    def loss(self, patches: Tensor, seeds: Tensor, scores: Tensor, maps: Tensor) -> Tensor:
        """Of (S, 4) seeds, with a score and a map for each. A seed counts by its score, whatever its size."""
        if not len(seeds):  # Processes that train together each need a gradient for every weight.
            return torch.stack([weight.sum() for weight in self.parameters()]).sum() * 0
        scene = vary(Scene(self.projection(patches), seeds / self.stride, scores, maps))
        weights, owners = point_weights(scene).flatten(0, 1).max(1)
        totals = torch.zeros_like(scene.scores).index_add_(0, owners, weights).clamp(min=1)
        errors = giou_loss(self._name_boxes(scene.patches).flatten(0, 1), scene.boxes[owners])
        return (errors * weights * (scene.scores / totals)[owners]).sum()
