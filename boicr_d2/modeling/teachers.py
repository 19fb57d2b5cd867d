"""The first teacher, which learns from tags alone and gives the first agent its seeds."""

from typing import NamedTuple

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.utils.registry import Registry
from torch import Tensor, nn

from .losses import two_stream_scores

TEACHER_REGISTRY = Registry("TEACHER")


class Lesson(NamedTuple):
    box_scores: Tensor  # (R, C)
    image_scores: Tensor  # (C,)


def new_linear(inputs: int, outputs: int) -> nn.Linear:
    """A layer initialised as the paper's new ones are."""
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=0.01)
    nn.init.zeros_(layer.bias)
    return layer


@TEACHER_REGISTRY.register()
class TwoStreamTeacher(nn.Module):
    """WSDDN's instance classifier."""

    def __init__(self, cfg: CfgNode, shape: ShapeSpec, box_width: int) -> None:
        super().__init__()
        self.streams = new_linear(box_width, 2 * cfg.MODEL.ROI_HEADS.NUM_CLASSES)

    def forward(self, features: Tensor, boxes: Tensor, box_features: Tensor) -> Lesson:
        scores = two_stream_scores(*self.streams(box_features).float().chunk(2, dim=1))
        return Lesson(scores, scores.sum(0))
