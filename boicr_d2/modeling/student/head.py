"""From a ViT's patches to a box and class scores at every half patch, in plain tensor operators."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from torch import Tensor, nn

from ..patches import patch_shape
from .grouping import Grouping, cell_centres

UPSAMPLING, FINE_WIDTH = 2, 32
PRIOR_LOGIT = -4.0


class DenseOutput(NamedTuple):
    points: Tensor  # (P, 2), in pixels
    boxes: Tensor  # (P, 4)
    logits: Tensor  # (P, C)


def _convolution(width: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(width, width, 3, stride, 1), nn.SiLU())


def _quiet[Layer: nn.Linear | nn.Conv2d](layer: Layer, bias: float = 0) -> Layer:
    with torch.no_grad():
        layer.weight.mul_(0.1)
    nn.init.constant_(layer.bias, bias)  # type: ignore[arg-type]
    return layer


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
    """A point's box starts as its group's, or as a small one round it, and is then corrected."""

    @configurable
    def __init__(
        self, *, in_features: Sequence[str], patches: ShapeSpec, num_classes: int, width: int, dropout: float
    ) -> None:
        super().__init__()
        self.in_features, self.patch, self.stride = [*in_features], patches.stride, patches.stride / UPSAMPLING
        self.project = nn.Sequential(nn.Linear(patches.channels, width), nn.LayerNorm(width), nn.Dropout(dropout))
        self.first_grouping, self.unet, self.norm = Grouping(width), UNet(width), nn.LayerNorm(width)
        self.second_grouping = Grouping(width)
        self.classes = _quiet(nn.Linear(width, num_classes), PRIOR_LOGIT)
        self.prototypes = nn.Linear(
            patches.channels, num_classes, bias=False
        )  # A short way, which few boxes can teach.
        nn.init.zeros_(self.prototypes.weight)
        self.coarse = _quiet(nn.Linear(width, 6))
        self.fine = nn.Sequential(
            nn.Conv2d(width, FINE_WIDTH * UPSAMPLING**2, 1),
            nn.PixelShuffle(UPSAMPLING),
            nn.SiLU(),
            _convolution(FINE_WIDTH),
            _quiet(nn.Conv2d(FINE_WIDTH, 6, 1)),
        )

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
        tokens = torch.cat([features[name][0].permute(1, 2, 0) for name in self.in_features], 2)
        patches, _ = self.first_grouping(self.project(tokens))
        patches, groups = self.second_grouping(self.norm(_channels_last(self.unet(_channels_first(patches)))))
        logits = self.classes(patches) + 10 * self.prototypes(F.normalize(tokens, dim=2))
        coarse = _channels_first(torch.cat([self.coarse(patches), *groups, logits], 2).float())
        smooth = _channels_last(F.interpolate(coarse, scale_factor=UPSAMPLING, mode="bilinear"))
        corrections, offsets, log_sides, logits = smooth.flatten(0, 1).tensor_split([6, 8, 10], 1)
        corrections = corrections + _channels_last(self.fine(_channels_first(patches))).flatten(0, 1)
        shifts, growth, trust, quality = corrections.split([2, 2, 1, 1], 1)
        trust = trust.sigmoid()
        sides = self.patch * (trust * log_sides + (1 - trust) * 1.2 + 3 * (growth / 3).tanh()).exp()
        points = cell_centres(smooth.shape[0], smooth.shape[1], smooth).flatten(0, 1) * self.stride
        centres = points + self.patch * trust * offsets + shifts * sides / 2
        return DenseOutput(points, torch.cat([centres - sides / 2, centres + sides / 2], 1), logits + quality)


class MeanOfHeads(nn.ModuleList):
    """Heads that learnt from other boxes make other mistakes."""

    def forward(self, features: dict[str, Tensor]) -> DenseOutput:
        return DenseOutput(
            *(torch.stack(each).mean(0) for each in zip(*(head(features) for head in self), strict=True))
        )


def _channels_first(patches: Tensor) -> Tensor:
    return patches[None].permute(0, 3, 1, 2)


def _channels_last(maps: Tensor) -> Tensor:
    return maps[0].permute(1, 2, 0)
