"""The first teacher, which learns from tags alone and gives the first agent its seeds.

A teacher is a module `(features, boxes (R, 4), box vectors (R, width)) -> Lesson`, for one image.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.utils.registry import Registry
from torch import Tensor, nn

from weak_d2.errors import UserError
from weak_d2.frozen_vit import ATTENTION

from .losses import two_stream_scores
from .region_means import normalised_patches, outer_strips, region_means, to_cells

TEACHER_REGISTRY = Registry("TEACHER")


class Lesson(NamedTuple):
    box_scores: Tensor  # (R, C)
    image_scores: Tensor  # (C,)
    evidence: Tensor | None = None  # (R, C), added to the agents' class logits
    own_loss: Tensor | None = None
    maps: Tensor | None = None  # (H, W, C), each class's from 0 to 1


def new_linear(inputs: int, outputs: int) -> nn.Linear:
    """A layer initialised as the paper's new ones are."""
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=0.01)
    nn.init.zeros_(layer.bias)
    return layer


@TEACHER_REGISTRY.register()
class TwoStreamTeacher(nn.Module):
    """WSDDN's instance classifier."""

    def __init__(self, cfg: CfgNode, input_shape: dict[str, ShapeSpec], box_width: int) -> None:
        super().__init__()
        self.streams = new_linear(box_width, 2 * cfg.MODEL.ROI_HEADS.NUM_CLASSES)

    def forward(self, features: dict[str, Tensor], boxes: Tensor, vectors: Tensor) -> Lesson:
        scores = two_stream_scores(*self.streams(vectors).float().chunk(2, dim=1))
        return Lesson(scores, scores.sum(0))


@TEACHER_REGISTRY.register()
class PatchTeacher(nn.Module):
    """A cosine classifier of patches. The two streams fail on a ViT, where any small box knows the image's class.

    For the same reason sky would pass for aeroplane. So a part of the image's mean is taken off every patch, the least
    attended patches are taught as background, and the weights cannot grow to fit what little tells the two apart.
    """

    def __init__(self, cfg: CfgNode, input_shape: dict[str, ShapeSpec], box_width: int) -> None:
        super().__init__()
        self.settings, self.in_features = cfg.BOICR.PATCHES.clone(), cfg.MODEL.ROI_HEADS.IN_FEATURES
        if self.settings.BACKGROUND_SHARE and ATTENTION not in input_shape:
            raise UserError("This backbone has no attention map. Set BOICR.PATCHES.BACKGROUND_SHARE 0.")
        self.stride = input_shape[self.in_features[0]].stride
        channels = sum(input_shape[name].channels for name in self.in_features)
        self.weight = nn.Parameter(torch.zeros(cfg.MODEL.ROI_HEADS.NUM_CLASSES + 1, channels))
        self.bias = nn.Parameter(torch.zeros(len(self.weight)))

    def forward(self, features: dict[str, Tensor], boxes: Tensor, vectors: Tensor) -> Lesson:
        log_probabilities = self._classify(normalised_patches(features, self.in_features))
        maps = log_probabilities[..., :-1].exp()
        image_scores = maps.square().sum((0, 1)) / (maps.sum((0, 1)) + 1)  # Each patch votes with its own score.
        loss = None
        if count := math.ceil(self.settings.BACKGROUND_SHARE * maps[..., 0].numel()):
            ignored = features[ATTENTION].flatten().topk(count, largest=False).indices
            background = -log_probabilities[..., -1].flatten()[ignored].mean()
            loss = background * self.settings.BACKGROUND_WEIGHT / maps.shape[2]  # As eq. 2 is a mean over classes.
        maps, presence = maps.detach(), image_scores.detach()
        maps = (maps / maps.amax((0, 1)).clamp(min=1e-20)) ** self.settings.MAP_POWER
        scores, inside = self._score_boxes(maps, to_cells(boxes, self.stride))
        return Lesson(scores * presence, image_scores, (inside * presence + 1e-4).log(), loss, maps)

    def _classify(self, patches: Tensor) -> Tensor:
        """(H, W, C + 1) log-probabilities. The 0.01 lets the weights start from zero."""
        directions = self.weight * (self.weight.square().sum(1, keepdim=True) + 0.01).rsqrt()
        cosines = F.linear(patches, directions).float() / math.sqrt(patches.shape[2])
        centred = cosines - self.settings.CENTRING * cosines.mean((0, 1))
        return (centred * self.settings.SCALE + self.bias).log_softmax(2)

    def _score_boxes(self, maps: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        """A good box is full of its class, holds much of it, and has none just outside. Also each box's mean.

        Both are relative to the best in the image.
        """
        means = region_means(maps, torch.cat([cells[:, None], outer_strips(cells)], dim=1)).clamp(0, 1)
        inside, outside = means[:, 0], means[:, 1:].amax(1)
        width, height = (cells[:, 2:] - cells[:, :2]).split(1, dim=1)
        scores = inside * (width * height).sqrt() * (1 - outside) * (height / width) ** self.settings.WIDTH_PENALTY
        return scores / scores.amax(0).clamp(min=1e-20), inside
