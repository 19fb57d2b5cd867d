"""The first teacher, which learns from tags alone and gives the first agent its seeds.

A teacher is a module `(features, boxes (R, 4), box vectors (R, width)) -> TeacherOutput`, for one image. It is built
from `(cfg, input_shape, box_width)`.
"""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.utils.registry import Registry
from torch import Tensor, nn

from weak_d2.modeling.vit import ATTENTION
from weak_d2.utils.errors import UserError

from .losses import two_stream_scores
from .patches import PATCHES, patch_shape
from .region_means import outer_strips, region_means, to_cells

TEACHER_REGISTRY = Registry("TEACHER")


class TeacherOutput(NamedTuple):
    box_scores: Tensor  # (R, C)
    image_scores: Tensor  # (C,)
    prior_logits: Tensor | None = None  # (R, C), added to the agents' class logits
    loss: Tensor | None = None  # Besides eq. 2.
    maps: Tensor | None = None  # (H, W, C), each class's from 0 to 1


def initialise(layer: nn.Linear) -> nn.Linear:
    """As the paper's new layers are."""
    nn.init.normal_(layer.weight, std=0.01)
    nn.init.zeros_(layer.bias)
    return layer


@TEACHER_REGISTRY.register()
class TwoStreamTeacher(nn.Module):
    """WSDDN's instance classifier."""

    @configurable
    def __init__(self, *, box_width: int, num_classes: int) -> None:
        super().__init__()
        self.streams = initialise(nn.Linear(box_width, 2 * num_classes))

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec], box_width: int) -> dict[str, Any]:
        return {"box_width": box_width, "num_classes": cfg.MODEL.ROI_HEADS.NUM_CLASSES}

    def forward(self, features: dict[str, Tensor], boxes: Tensor, vectors: Tensor) -> TeacherOutput:
        scores = two_stream_scores(*self.streams(vectors).float().chunk(2, dim=1))
        return TeacherOutput(scores, scores.sum(0))


@TEACHER_REGISTRY.register()
class PatchTeacher(nn.Module):
    """A cosine classifier of patches. The two streams fail on a ViT, where any small box knows the image's class.

    For the same reason sky would pass for aeroplane. So a part of the image's mean is taken off every patch, the least
    attended patches are taught as background, and the weights cannot grow to fit what little tells the two apart.
    """

    reads_patches = True

    @configurable
    def __init__(
        self,
        *,
        patches: ShapeSpec,
        num_classes: int,
        scale: float,
        map_power: float,
        centring: float,
        background_share: float,
        background_weight: float,
        width_penalty: float,
        strip_share: float,
    ) -> None:
        super().__init__()
        self.stride, self.scale, self.map_power, self.centring = patches.stride, scale, map_power, centring
        self.background_share, self.background_weight = background_share, background_weight
        self.width_penalty, self.strip_share = width_penalty, strip_share
        self.weight = nn.Parameter(torch.zeros(num_classes + 1, patches.channels))
        self.bias = nn.Parameter(torch.zeros(num_classes + 1))

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec], box_width: int) -> dict[str, Any]:
        if cfg.BOICR.PATCHES.BACKGROUND_SHARE and ATTENTION not in input_shape:
            raise UserError("This backbone has no attention map. Set BOICR.PATCHES.BACKGROUND_SHARE 0.")
        return {key.lower(): value for key, value in cfg.BOICR.PATCHES.items()} | {
            "patches": patch_shape(input_shape, cfg.MODEL.ROI_HEADS.IN_FEATURES),
            "num_classes": cfg.MODEL.ROI_HEADS.NUM_CLASSES,
            "strip_share": cfg.BOICR.STRIP_SHARE,
        }

    def forward(self, features: dict[str, Tensor], boxes: Tensor, vectors: Tensor) -> TeacherOutput:
        log_probabilities = self._classify(features[PATCHES])
        maps = log_probabilities[..., :-1].exp()
        image_scores = maps.square().sum((0, 1)) / (maps.sum((0, 1)) + 1)  # Each patch votes with its own score.
        loss = None
        if count := math.ceil(self.background_share * int(maps[..., 0].numel())):
            ignored = features[ATTENTION].flatten().topk(count, largest=False).indices
            background = -log_probabilities[..., -1].flatten()[ignored].mean()
            loss = background * self.background_weight / maps.shape[2]  # As eq. 2 is a mean over classes.
        maps, presence = maps.detach(), image_scores.detach()
        maps = (maps / maps.amax((0, 1)).clamp(min=1e-20)) ** self.map_power
        scores, inside = self._score_boxes(maps, to_cells(boxes, self.stride))
        return TeacherOutput(scores * presence, image_scores, (inside * presence + 1e-4).log(), loss, maps)

    def _classify(self, patches: Tensor) -> Tensor:
        """(H, W, C + 1) log-probabilities. The 0.01 lets the weights start from zero."""
        directions = self.weight * (self.weight.square().sum(1, keepdim=True) + 0.01).rsqrt()
        cosines = F.linear(patches, directions).float() / math.sqrt(patches.shape[2])
        centred = cosines - self.centring * cosines.mean((0, 1))
        return (centred * self.scale + self.bias).log_softmax(2)

    def _score_boxes(self, maps: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        """A good box is full of its class, holds much of it, and has none just outside. Also each box's mean.

        Both are relative to the best in the image.
        """
        means = region_means(maps, torch.cat([cells[:, None], outer_strips(cells, self.strip_share)], dim=1)).clamp(
            0, 1
        )
        inside, outside = means[:, 0], means[:, 1:].amax(1)
        width, height = (cells[:, 2:] - cells[:, :2]).split(1, dim=1)
        scores = inside * (width * height).sqrt() * (1 - outside) * (height / width) ** self.width_penalty
        return scores / scores.amax(0).clamp(min=1e-20), inside
