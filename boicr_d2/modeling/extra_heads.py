"""Heads beside the agents. Each has its losses, and its say in the boxes and scores."""

from typing import NamedTuple

from detectron2.structures import Instances
from detectron2.utils.registry import Registry
from torch import Tensor, nn

from .assigners import Targets
from .miners import Miner
from .teachers import TeacherOutput

EXTRA_HEAD_REGISTRY = Registry("EXTRA_HEAD")


class HeadOutputs(NamedTuple):
    """What the ROI heads have computed of one image."""

    features: dict[str, Tensor]
    proposals: Tensor  # (R, 4)
    vectors: Tensor  # (R, width)
    teacher: TeacherOutput
    logits: Tensor  # (A, R, C + 1), the agents'


class Supervision(NamedTuple):
    tags: Tensor  # The classes present.
    seeds: list[Instances]  # Each agent's.
    targets: list[Targets]
    miner: Miner


class ExtraHead(nn.Module):
    """It is built from `(cfg, input_shape, box_width)`.

    `boxes` (R, 4) and `scores` (R, C) are the agents', as the heads before this one have left them.
    """

    name: str  # Its weights are stored under this.

    def losses(
        self, outputs: HeadOutputs, boxes: Tensor, scores: Tensor, supervision: Supervision
    ) -> dict[str, Tensor]:
        return {}

    def refine(self, outputs: HeadOutputs, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        return boxes, scores
