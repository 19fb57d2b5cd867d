import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from detectron2.structures import Instances
from torch import Tensor

from weak_d2.data.mapper import Inputs
from weak_d2.utils.choices import choose
from weak_d2.utils.errors import UserError

from ..detection_model import DetectionModel, Features, image_size
from ..selection import Selection
from .head import DenseHead
from .losses import dense_losses

CANDIDATES = 1000  # The best patches of an image go to NMS.
TILE_MARGIN = 4  # Patches that a tile sees beyond its own part.


def _tiles(patches: int, most: int) -> list[tuple[slice, slice]]:
    """Along one side: what each tile sees, and the part of that which it gives."""
    count = 1 if patches <= most else math.ceil((patches - 2 * TILE_MARGIN) / (most - 2 * TILE_MARGIN))
    tiles = []
    for start, stop in pairwise(patches * index // count for index in range(count + 1)):
        first = max(start - TILE_MARGIN, 0)
        tiles.append((slice(first, stop + TILE_MARGIN), slice(start - first, stop - first)))
    return tiles


@META_ARCH_REGISTRY.register()
class Student(DetectionModel):
    """A one-stage detector. It learns from `instances` with `gt_boxes` and `gt_classes`, and perhaps `gt_weights`.

    The backbone takes a large image in tiles of about `tile_patches` a side, whose maps are joined for the head.
    """

    @configurable
    def __init__(self, *, head: Any, selection: Selection, tile_patches: int = 56, **shared: Any) -> None:
        super().__init__(**shared)
        self.head, self.selection, self.tile_patches = head, selection, tile_patches
        self.in_features, self.patch = head.in_features, head.patch

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        shared, student = super().from_config(cfg), cfg.BOICR.STUDENT
        shapes = shared["backbone"].output_shape()
        for name in student.IN_FEATURES:
            choose(shapes.items(), "BOICR.STUDENT.IN_FEATURES", name)
        parts = {"head": DenseHead(cfg, shapes), "selection": Selection(cfg)}
        return shared | parts | {"tile_patches": student.TILE_PATCHES}

    def features_of(self, image: Tensor) -> Features:
        whole, patch = super().features_of, self.patch
        rows, columns = (_tiles(-(-side // patch), self.tile_patches) for side in image_size(image))
        if len(rows) == len(columns) == 1:
            return whole(image)

        def tile(row: tuple[slice, slice], column: tuple[slice, slice]) -> Tensor:
            maps = whole(image[:, *(slice(seen.start * patch, seen.stop * patch) for seen, _ in (row, column))])
            return torch.stack([maps[name][..., row[1], column[1]] for name in self.in_features])

        joined = torch.cat([torch.cat([tile(row, column) for column in columns], -1) for row in rows], -2)
        return dict(zip(self.in_features, joined, strict=True))

    def losses(self, inputs: Inputs, features: Features, picture: Callable[[], Tensor] | None = None) -> Features:
        if "instances" not in inputs:
            raise UserError("The student learns from `instances`, which a training input must have.")
        boxes = inputs["instances"].to(self.device)
        if not boxes.has("gt_weights"):
            boxes.gt_weights = torch.ones_like(boxes.gt_classes, dtype=torch.float32)
        output = self.head(features)
        with torch.autocast(self.device.type, enabled=False):
            return dense_losses(output, boxes, self.patch)

    def _score(self, features: Features) -> tuple[Tensor, Tensor]:
        boxes, logits, *_ = self.head(features)
        # Each class's best patch stays, for `best`.
        ranks = logits.amax(1).index_fill(0, logits.argmax(0), math.inf)
        rows = ranks.topk(min(CANDIDATES + logits.shape[1], len(ranks))).indices
        return boxes[rows] * self.patch, logits[rows].sigmoid()

    def detect(self, inputs: Inputs, features: Features) -> dict[str, Instances]:
        grid = features[self.in_features[0]].shape
        size = image_size(inputs["image"]) if "image" in inputs else (grid[2] * self.patch, grid[3] * self.patch)
        return self.select(inputs, *self._score(features), size)

    def score_view(self, image: Tensor, proposals: Tensor | None = None) -> tuple[None, Tensor, Tensor]:
        return None, *self._score(self.features_of(image))
