"""A second opinion on proposals: every patch names the box of the object that it belongs to."""

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from timm.layers import LayerNorm2d
from torch import Tensor, nn
from torchvision.ops import box_iou, clip_boxes_to_image, generalized_box_iou_loss

from .region_means import normalised_patches, region_means, to_cells
from .scenes import Scene, cell_centres, claims, vary

WIDTH, DILATIONS = 96, (1, 2, 4)
FIRST_REACH = 5  # Cells from a patch to each side of its box, before training.
FULL_SUPPORT, SUPPORT_POWER = 0.6, 0.7


def _layer(outputs: int, kernel: int, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv2d(WIDTH, outputs, kernel, padding=kernel // 2 * dilation, dilation=dilation)
    return nn.Sequential(LayerNorm2d(WIDTH), nn.GELU(), convolution)


def support(boxes: Tensor, patch_boxes: Tensor, maps: Tensor) -> Tensor:
    """(R, C) from 0 to 1: how far the patches of each class name each of (R, 4) boxes, against how many it holds.

    It is low for a part, whose patches name the whole, and for a group, whose patches name its members.
    """
    cells = to_cells(boxes, 1)
    held = region_means(maps, cells) * (cells[:, 2:] - cells[:, :2]).prod(1, keepdim=True)
    votes = (box_iou(boxes, patch_boxes.flatten(0, 1)).square() @ maps.flatten(0, 1)).float()
    return (votes / (held.clamp(min=1e-3) * FULL_SUPPORT)).clamp(max=1) ** SUPPORT_POWER


class PatchBoxes(nn.Module):
    """It learns from the agents' seeds, for all classes at once. Boxes come in pixels; `maps` are the teacher's."""

    def __init__(self, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> None:
        super().__init__()
        self.in_features = cfg.MODEL.ROI_HEADS.IN_FEATURES
        self.stride = input_shape[self.in_features[0]].stride
        self.projection = nn.Linear(sum(input_shape[name].channels for name in self.in_features), WIDTH)
        self.blocks = nn.ModuleList(_layer(WIDTH, 3, dilation) for dilation in DILATIONS)
        self.log_reach = _layer(4, 1)

    def _project(self, features: dict[str, Tensor]) -> Tensor:
        return self.projection(normalised_patches(features, self.in_features))

    def _name_boxes(self, patches: Tensor) -> Tensor:
        """(H, W, 4) in cells."""
        hidden = patches.float().contiguous().permute(2, 0, 1)[None]
        for block in self.blocks:
            hidden = hidden + block(hidden)
        reach = self.log_reach(hidden)[0].permute(1, 2, 0).float().clamp(max=3).exp() * FIRST_REACH
        centres = cell_centres(reach.shape, reach.device)
        return torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], dim=2)

    def forward(self, features: dict[str, Tensor], boxes: Tensor, maps: Tensor) -> Tensor:
        on_grid = clip_boxes_to_image(boxes / self.stride, maps.shape[:2])
        return support(on_grid, self._name_boxes(self._project(features)), maps)

    def loss(self, features: dict[str, Tensor], seeds: Tensor, scores: Tensor, maps: Tensor) -> Tensor:
        """Of (S, 4) seeds, with a score and a map for each. A seed counts by its score, whatever its size."""
        if not len(seeds):  # Processes that train together each need a gradient for every weight.
            return torch.stack([weight.sum() for weight in self.parameters()]).sum() * 0
        scene = vary(Scene(self._project(features), seeds / self.stride, scores, maps))
        weights, owners = claims(scene).flatten(0, 1).max(1)
        totals = torch.zeros_like(scene.scores).index_add_(0, owners, weights).clamp(min=1)
        errors = generalized_box_iou_loss(self._name_boxes(scene.patches).flatten(0, 1), scene.boxes[owners])
        return (errors * weights * (scene.scores / totals)[owners]).sum()
