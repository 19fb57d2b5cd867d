"""Test-time augmentation: an image at several scales, and mirrored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.structures import Instances
from torch import Tensor, nn

from weak_d2.data.mapper import Inputs

from .detection_model import image_size
from .meta_arch import BoostedOICR


@dataclass(frozen=True)
class View:
    source: tuple[int, ...]  # height, width
    size: tuple[int, ...]
    mirrored: bool

    def of_image(self, image: Tensor) -> Tensor:
        if self.size != self.source:
            image = F.interpolate(image[None], self.size, mode="bilinear", antialias=True)[0]
        return image.flip(2) if self.mirrored else image

    def of_boxes(self, boxes: Tensor) -> Tensor:
        return self._mirror(boxes * self._scale(boxes))

    def undo(self, boxes: Tensor) -> Tensor:
        return self._mirror(boxes) / self._scale(boxes)

    def _scale(self, boxes: Tensor) -> Tensor:
        return boxes.new_tensor([self.size[1] / self.source[1], self.size[0] / self.source[0]] * 2)

    def _mirror(self, boxes: Tensor) -> Tensor:
        if not self.mirrored:
            return boxes
        mirrored = boxes.clone()
        mirrored[:, 0::2] = self.size[1] - boxes[:, [2, 0]]
        return mirrored


class BoostedOICRWithTTA(nn.Module):
    """At test, each proposal's box and scores are averaged over the views, before NMS."""

    @configurable
    def __init__(
        self, *, model: BoostedOICR, min_sizes: Sequence[int], max_size: int, flip: bool, min_side: int = 32
    ) -> None:
        super().__init__()
        self.model, self.min_sizes, self.max_size, self.flip, self.min_side = (
            model,
            [*min_sizes],
            max_size,
            flip,
            min_side,
        )

    @classmethod
    def from_config(cls, cfg: CfgNode, model: BoostedOICR) -> dict[str, Any]:
        views = cfg.TEST.AUG
        sizes = {"min_sizes": views.MIN_SIZES, "max_size": views.MAX_SIZE, "min_side": cfg.INPUT.MIN_SIDE}
        return sizes | {"model": model, "flip": views.FLIP}

    def list_views(self, source: tuple[int, ...]) -> list[View]:
        scales = [min(side / min(source), self.max_size / max(source)) for side in self.min_sizes]
        sizes = [tuple(max(int(side * scale + 0.5), self.min_side) for side in source) for scale in scales]
        return [View(source, size, mirrored) for size in sizes for mirrored in (False, True)[: 1 + self.flip]]

    def forward(self, batched_inputs: list[Inputs]) -> Any:
        return self.model(batched_inputs) if self.model.training else [*map(self._detect, batched_inputs)]

    def _detect(self, inputs: Inputs) -> dict[str, Instances]:
        size, proposals, found = image_size(inputs["image"]), self.model.given_boxes(inputs), []
        for view in self.list_views(size):
            given = None if proposals is None else view.of_boxes(proposals)
            own, boxes, scores = self.model.score_view(view.of_image(inputs["image"]), given)
            proposals = view.undo(own) if proposals is None else proposals  # The first view's serve them all.
            found.append((view.undo(boxes), scores))
        boxes, scores = (torch.stack(each).mean(0) for each in zip(*found, strict=True))
        return self.model.select(inputs, boxes, scores, size)
