"""From a ViT's patches to a box and class scores at every patch, in plain tensor operators."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from torch import Tensor, nn

from weak_d2.ops.dropout import Dropout

from ..patches import normalised_patches, patch_shape
from .masks import PatchMasks, quiet

PRIOR_LOGIT = -4.0


class DenseOutput(NamedTuple):
    """Boxes are in patches. Only the first two serve at test."""

    boxes: Tensor  # (P, 4)
    logits: Tensor  # (P, C)
    guesses: Tensor  # (P, 4)
    columns: Tensor  # (P, W), as in `Masks`
    rows: Tensor  # (P, H)


def _convolution(width: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(width, width, 3, stride, 1), nn.SiLU())


class UNet(nn.Module):
    def __init__(self, width: int, depth: int = 3) -> None:
        super().__init__()
        self.first = _convolution(width)
        self.down, self.up = (nn.ModuleList(_convolution(width, stride) for _ in range(depth)) for stride in (2, 1))

    def forward(self, maps: Tensor) -> Tensor:
        levels = [maps + self.first(maps)]
        for layer in self.down:
            levels.append(layer(levels[-1]))
        maps = levels.pop()
        for layer, level in zip(self.up, reversed(levels), strict=True):
            maps = level + layer(level + F.interpolate(maps, level.shape[2:]))
        return maps


class DenseHead(nn.Module):
    """A patch's box is that of its mask, corrected."""

    @configurable
    def __init__(
        self, *, in_features: Sequence[str], patches: ShapeSpec, num_classes: int, width: int, dropout: float
    ) -> None:
        super().__init__()
        self.in_features, self.patch = [*in_features], patches.stride
        self.project = nn.Sequential(nn.Linear(patches.channels, width), nn.LayerNorm(width), Dropout(dropout))
        self.unet, self.norm, self.masks = UNet(width), nn.LayerNorm(width), PatchMasks(width, patches.channels)
        self.classes = quiet(nn.Linear(width, num_classes), PRIOR_LOGIT)
        # A short way from the tokens to the classes, which few boxes can teach.
        self.prototypes = nn.Linear(patches.channels, num_classes, bias=False)
        nn.init.zeros_(self.prototypes.weight)
        self.hidden, self.correct = nn.Linear(width, width), quiet(nn.Linear(width, 5))

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        student = cfg.BOICR.STUDENT
        return {
            "in_features": student.IN_FEATURES,
            "patches": patch_shape(input_shape, student.IN_FEATURES),
            "num_classes": cfg.MODEL.ROI_HEADS.NUM_CLASSES,
            "width": student.WIDTH,
            "dropout": student.DROPOUT,
        }

    def forward(self, features: dict[str, Tensor]) -> DenseOutput:
        """For the (1, channels, H, W) maps of one image."""
        tokens = normalised_patches(features, self.in_features)
        maps = self.unet(self.project(tokens)[None].permute(0, 3, 1, 2))
        patches, masks = self.masks(self.norm(maps[0].permute(1, 2, 0)), tokens)
        corrections, quality = self.correct(patches + F.silu(self.hidden(patches))).float().split([4, 1], 1)
        logits = self.classes(patches) + self.prototypes(tokens).flatten(0, 1) * (10 / tokens.shape[2] ** 0.5) + quality
        boxes = masks.extents.corrected(corrections).corners()
        return DenseOutput(boxes, logits, masks.guesses.corners(), masks.columns, masks.rows)


class MeanOfHeads(nn.ModuleList):
    """Heads that learnt from other boxes make other mistakes."""

    def forward(self, features: dict[str, Tensor]) -> DenseOutput:
        return DenseOutput(
            *(torch.stack(each).mean(0) for each in zip(*(head(features) for head in self), strict=True))
        )
