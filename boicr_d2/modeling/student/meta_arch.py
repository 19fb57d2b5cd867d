import math
from collections.abc import Callable
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from detectron2.structures import Instances
from torch import Tensor

from weak_d2.data.mapper import Inputs
from weak_d2.ops.sizes import at_least
from weak_d2.utils.choices import choose
from weak_d2.utils.errors import UserError

from ..detection_model import DetectionModel, Features, image_size
from ..proposals.boxes import sent_to
from ..selection import Selection
from .head import DenseHead
from .losses import dense_losses

CANDIDATES = 1000  # The best patches of an image go to NMS.
TILE_MARGIN = 4  # Patches that a tile sees beyond its own part.
type Span = tuple[int, int]  # start, length


def count_tiles(patches: int, most: int) -> int:
    return at_least(patches - 2 * TILE_MARGIN - 1, 0) // (most - 2 * TILE_MARGIN) + 1


def _tiles(patches: int, most: int, slots: int) -> list[tuple[Span, Span]]:
    """Along one side: what each tile sees, and the part of that which it gives. Spare slots give the last patch."""
    count, tiles = at_least(count_tiles(patches, most), 1), []
    for index in range(slots):
        start, stop = (patches * each // count for each in (index, index + 1))
        start, stop = at_least(torch.sym_min(start, patches - 1), 0), at_least(torch.sym_min(stop, patches), 1)
        first = at_least(start - TILE_MARGIN, 0)
        seen = first, at_least(torch.sym_min(stop + TILE_MARGIN, patches) - first, 3)
        tiles.append((seen, (start - first, at_least(stop - start, 1))))
    return tiles


def _cut(maps: Tensor, rows: Span, columns: Span, unit: int = 1) -> Tensor:
    """By index, since the exporter cannot tell the size of a slice."""
    for axis, (start, length) in ((maps.ndim - 2, rows), (maps.ndim - 1, columns)):
        places = torch.arange(length * unit, device=maps.device) + start * unit
        maps = maps.index_select(axis, places.minimum(places.new_full((), maps.shape[axis] - 1)))
    return maps


@META_ARCH_REGISTRY.register()
class Student(DetectionModel):
    """A one-stage detector. It learns from `instances` as `dense_losses` describes them.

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

    def features_of(self, image: Tensor, slots: int | None = None) -> Features:
        """An exported model has a fixed number of `slots` for tiles along each side."""
        whole, patch, most = super().features_of, self.patch, self.tile_patches
        grid = [(side + patch - 1) // patch for side in image.shape[1:]]
        counts = [slots or count_tiles(side, most) for side in grid]
        if counts == [1, 1]:
            return whole(image)
        rows, columns = (_tiles(side, most, count) for side, count in zip(grid, counts, strict=True))

        def tile(row: tuple[Span, Span], column: tuple[Span, Span]) -> Tensor:
            maps = whole(_cut(image, row[0], column[0], patch))
            return torch.stack([_cut(maps[name], row[1], column[1]) for name in self.in_features])

        joined = torch.cat([torch.cat([tile(row, column) for column in columns], -1) for row in rows], -2)
        return dict(zip(self.in_features, _cut(joined, (0, grid[0]), (0, grid[1])), strict=True))

    def losses(self, inputs: Inputs, features: Features, picture: Callable[[], Tensor] | None = None) -> Features:
        if "instances" not in inputs:
            raise UserError("The student learns from `instances`, which a training input must have.")
        boxes, output = sent_to(self.device, inputs["instances"]), self.head(features)
        with torch.autocast(self.device.type, enabled=False):
            return dense_losses(output, boxes, self.patch)

    def score(self, features: Features) -> tuple[Tensor, Tensor]:
        boxes, logits, *_ = self.head(features)
        # Each class's best patch stays, for `best`.
        ranks = logits.amax(1).index_fill(0, logits.argmax(0), math.inf)
        rows = ranks.topk(torch.sym_min(CANDIDATES + logits.shape[1], ranks.shape[0])).indices
        return boxes[rows] * self.patch, logits[rows].sigmoid()

    def detect(self, inputs: Inputs, features: Features) -> dict[str, Instances]:
        grid = features[self.in_features[0]].shape
        size = image_size(inputs["image"]) if "image" in inputs else (grid[2] * self.patch, grid[3] * self.patch)
        return self.select(inputs, *self.score(features), size)

    def score_view(self, image: Tensor, proposals: Tensor | None = None) -> tuple[None, Tensor, Tensor]:
        return None, *self.score(self.features_of(image))
