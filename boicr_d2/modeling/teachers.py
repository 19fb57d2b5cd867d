"""The first teacher, which learns from tags alone and gives the first agent its seeds.

A teacher is a module `(features, boxes (R, 4), box vectors (R, width)) -> Lesson`, for one image.
"""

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
from .region_means import outer_strips, region_means, to_cells

TEACHER_REGISTRY = Registry("TEACHER")


class Lesson(NamedTuple):
    box_scores: Tensor  # (R, C)
    image_scores: Tensor  # (C,)
    evidence: Tensor | None = None  # (R, C), added to the agents' class logits
    own_loss: Tensor | None = None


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
    """A linear classifier of patches. The two streams fail on a ViT, where any small box knows the image's class.

    For the same reason sky would pass for aeroplane, so the least attended patches are taught as background.
    """

    def __init__(self, cfg: CfgNode, input_shape: dict[str, ShapeSpec], box_width: int) -> None:
        super().__init__()
        self.settings, self.in_feature = cfg.BOICR.PATCHES.clone(), cfg.MODEL.ROI_HEADS.IN_FEATURES[0]
        if self.settings.BACKGROUND_WEIGHT and ATTENTION not in input_shape:
            raise UserError("This backbone has no attention map. Set BOICR.PATCHES.BACKGROUND_WEIGHT 0.")
        shape = input_shape[self.in_feature]
        self.stride = shape.stride
        self.classifier = nn.Linear(shape.channels, cfg.MODEL.ROI_HEADS.NUM_CLASSES + 1)
        nn.init.zeros_(self.classifier.weight)
        nn.init.zeros_(self.classifier.bias)

    def forward(self, features: dict[str, Tensor], boxes: Tensor, vectors: Tensor) -> Lesson:
        patches = features[self.in_feature][0].permute(1, 2, 0)
        logits = self.classifier(F.layer_norm(patches, patches.shape[2:])).float() * self.settings.GAIN
        log_probabilities = logits.log_softmax(2)
        maps = log_probabilities[..., :-1].exp()
        count = maps.shape[0] * maps.shape[1]
        image_scores = maps.flatten(0, 1).topk(max(round(count * self.settings.TOP_SHARE), 1), dim=0).values.mean(0)
        loss = None
        if self.settings.BACKGROUND_WEIGHT:
            ignored = (
                features[ATTENTION].flatten().topk(max(round(count * self.settings.BACKGROUND_SHARE), 1), largest=False)
            )
            background = -log_probabilities[..., -1].flatten()[ignored.indices].mean()
            loss = background * self.settings.BACKGROUND_WEIGHT / maps.shape[2]  # As eq. 2 is a mean over classes.
        scores, inside = self._score_boxes(maps.detach(), to_cells(boxes, self.stride))
        return Lesson(scores * image_scores.detach(), image_scores, (inside * image_scores.detach() + 1e-4).log(), loss)

    def _score_boxes(self, maps: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        """A good box is full of its class, holds much of it, and has none just outside. Also each box's mean.

        Both are relative to the best in the image.
        """
        scaled = (maps / maps.amax((0, 1)).clamp(min=1e-20)) ** self.settings.MAP_POWER
        means = region_means(scaled, torch.cat([cells[:, None], outer_strips(cells)], dim=1)).clamp(0, 1)
        inside, outside = means[:, 0], means[:, 1:].amax(1)
        share = inside * (cells[:, 2:] - cells[:, :2]).prod(1, keepdim=True) / scaled.sum((0, 1)).clamp(min=1)
        scores = inside.sqrt() * share**self.settings.SHARE_POWER * (1 - outside)
        return scores / scores.amax(0).clamp(min=1e-20), inside
