"""The discriminative RPN, which scores fixed anchors by how well the classifier does on them."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.modeling.anchor_generator import DefaultAnchorGenerator
from detectron2.structures import Boxes, ImageList, Instances
from detectron2.structures.boxes import pairwise_intersection
from torch import Tensor, nn
from torchvision.ops import box_iou

from weak_d2.modeling.timm_backbones import FEATURES
from weak_d2.modeling.vit import ATTENTION
from weak_d2.utils.errors import UserError

from .regions import select_regions

INPUT_SIDE = 448  # The unit of the anchors' sizes: the paper's input. Other inputs are scaled to it.


def _cell_corners(side: int, offset: float = 0.0) -> Tensor:
    """(side * side, 2) as x, y, row by row."""
    return torch.cartesian_prod(*[torch.arange(side) + offset] * 2).flip(1)


@PROPOSAL_GENERATOR_REGISTRY.register()
class DiscriminativeRPN(nn.Module):
    """A level per list of anchor sizes, each at half the resolution of the last. No gradient reaches the backbone."""

    anchors: Tensor  # (A, 4) in shares of the input, ordered by level, size, ratio, y, x
    overlapping: Tensor
    coverage: Tensor  # (A, grid * grid)

    @configurable
    def __init__(
        self,
        *,
        in_feature: str,
        in_channels: int,
        channels: int,
        anchor_sizes: Sequence[Sequence[float]],
        aspect_ratios: Sequence[Sequence[float]],
        anchor_offset: float = 0.5,
        grid: int = 14,
        nms_threshold: float = 0.25,
        regions: int = 6,
        attention_prior: float = 0.0,
    ) -> None:
        super().__init__()
        self.in_feature, self.grid, self.regions, self.attention_prior = in_feature, grid, regions, attention_prior
        stride, levels = INPUT_SIDE / grid, range(len(anchor_sizes))
        sizes, ratios = ([[*each] for each in lists] for lists in (anchor_sizes, aspect_ratios))
        strides = [stride * 2**level for level in levels]
        cells = DefaultAnchorGenerator(sizes=sizes, aspect_ratios=ratios, strides=strides).cell_anchors
        counts = [len(each) for each in cells]
        self.levels = nn.ModuleList(
            nn.Conv2d(channels if level else in_channels, channels, 3, stride=2 if level else 1, padding=1)
            for level in range(len(counts))
        )
        self.scorers = nn.ModuleList(nn.Conv2d(channels, count, 1) for count in counts)
        centres = (_cell_corners(-(-grid // 2**level), anchor_offset) * strides[level] for level in levels)
        anchors = torch.cat(
            [(cell[:, None] + each.repeat(1, 2)).flatten(0, 1) for cell, each in zip(cells, centres, strict=True)]
        )
        self.register_buffer("anchors", anchors / INPUT_SIDE, persistent=False)
        # An anchor inside one of twice its size has an IoU of exactly 0.25, which rounding must not decide.
        self.register_buffer("overlapping", box_iou(anchors, anchors) >= nms_threshold - 1e-5, persistent=False)
        corners = _cell_corners(grid) * stride
        shared = pairwise_intersection(Boxes(anchors), Boxes(torch.cat([corners, corners + stride], dim=1)))
        self.register_buffer("coverage", shared / Boxes(anchors).area().sqrt()[:, None], persistent=False)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        in_feature = FEATURES if FEATURES in input_shape else list(input_shape)[-1]
        anchors = cfg.MODEL.ANCHOR_GENERATOR
        if cfg.FDL.ATTENTION_PRIOR and ATTENTION not in input_shape:
            raise UserError("FDL.ATTENTION_PRIOR needs the attention of a FrozenViT.")
        return {
            "in_feature": in_feature,
            "in_channels": input_shape[in_feature].channels,
            "channels": cfg.FDL.RPN_CHANNELS,
            "anchor_sizes": anchors.SIZES,
            "aspect_ratios": anchors.ASPECT_RATIOS,
            "anchor_offset": anchors.OFFSET,
            "grid": cfg.FDL.RPN_GRID,
            "nms_threshold": cfg.FDL.NMS_THRESH,
            "regions": cfg.FDL.REGIONS,
            "attention_prior": cfg.FDL.ATTENTION_PRIOR,
        }

    def _on_grid(self, maps: Tensor) -> Tensor:
        if maps.shape[2:] == (self.grid, self.grid):
            return maps
        return F.interpolate(maps.float(), self.grid, mode="bilinear", antialias=True)

    def score_anchors(self, features: Tensor) -> Tensor:
        hidden, scores = self._on_grid(features.detach()), []
        for level, scorer in zip(self.levels, self.scorers, strict=True):
            hidden = F.relu(level(hidden))
            scores.append(scorer(hidden).flatten(1))
        return torch.cat(scores, dim=1).float()

    def _attention_held(self, attention: Tensor) -> Tensor:
        """(N, A) from -1 to 0: an anchor's attention over its side, so that no size is favoured, against the best."""
        held = F.linear(self._on_grid(attention).flatten(1), self.coverage).float()
        return held / held.amax(1, keepdim=True).clamp(min=1e-12) - 1

    def propose(self, features: dict[str, Tensor], count: int) -> tuple[Tensor, Tensor]:
        """The best regions, (N, count, 4) in shares of the input, and their raw scores S (eq. 1)."""
        scores = self.score_anchors(features[self.in_feature])
        if self.attention_prior:
            scores = scores + self.attention_prior * self._attention_held(features[ATTENTION])
        chosen = select_regions(scores, self.overlapping, count)
        return self.anchors[chosen], scores.gather(1, chosen)

    def forward(
        self, images: ImageList, features: dict[str, Tensor], targets: object = None
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        """Detectron2's interface. The losses need the regions' class probabilities, so they are the caller's."""
        boxes, scores = self.propose(features, self.regions)
        height, width = images.tensor.shape[2:]
        boxes = boxes * boxes.new_tensor([width, height] * 2)
        each_image = zip(images.image_sizes, boxes, scores, strict=True)
        return [Instances(size, proposal_boxes=Boxes(b), objectness_logits=s) for size, b, s in each_image], {}
