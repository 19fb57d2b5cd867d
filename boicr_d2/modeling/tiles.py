"""Finding objects that are smaller than those of the training images, by looking at parts of a photo."""

import math
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.structures import Instances
from torch import Tensor, nn

from weak_d2.data.mapper import Inputs
from weak_d2.ops.sizes import Size

from .detection_model import DetectionModel, image_size

OVERLAP = 0.25  # Of a tile's side, at least.
BORDER = 0.01  # A box within this share of a tile's inner edge is taken to be cut by it.


def _starts(length: int, tile: int) -> list[int]:
    count = math.ceil((length - tile) / (tile * (1 - OVERLAP))) + 1
    return [round(index * (length - tile) / max(count - 1, 1)) for index in range(count)]


def windows(size: Size, smallest: int) -> Iterator[tuple[int, int, int, int]]:
    """x0, y0, x1, y1: the whole image, and then ever smaller tiles, down to a side of about `smallest`."""
    side = max(size)
    while True:
        height, width = (min(each, side) for each in size)
        for y, x in product(_starts(size[0], height), _starts(size[1], width)):
            yield x, y, x + width, y + height
        if (side := math.ceil(side / (2 - OVERLAP))) < 0.8 * smallest:
            return


class WithTiles(nn.Module):
    """At test, each tile is sized as a whole image would be, by `choose_size`. What a tile cuts is left to others."""

    def __init__(self, model: DetectionModel, choose_size: Callable[[Size], Size]) -> None:
        super().__init__()
        self.model, self.choose_size = model, choose_size

    def forward(self, batched_inputs: list[Inputs]) -> Any:
        return self.model(batched_inputs) if self.model.training else [*map(self._detect, batched_inputs)]

    def _score_tile(self, image: Tensor, window: tuple[int, int, int, int]) -> tuple[Tensor, Tensor]:
        x0, y0, x1, y1 = window
        height, width = self.choose_size((y1 - y0, x1 - x0))
        tile = F.interpolate(image[None, :, y0:y1, x0:x1], (height, width), mode="bilinear", antialias=True)[0]
        _, boxes, scores = self.model.score_view(tile)
        shares = boxes / boxes.new_tensor([width, height] * 2)
        is_inner = shares.new_tensor([x0 > 0, y0 > 0, x1 < image.shape[2], y1 < image.shape[1]], dtype=torch.bool)
        is_cut = (torch.cat([shares[:, :2] < BORDER, shares[:, 2:] > 1 - BORDER], 1) & is_inner).any(1)
        placed = shares * shares.new_tensor([x1 - x0, y1 - y0] * 2) + shares.new_tensor([x0, y0] * 2)
        return placed[~is_cut], scores[~is_cut]

    def _detect(self, inputs: Inputs) -> dict[str, Instances]:
        size = image_size(inputs["image"])
        found = [self._score_tile(inputs["image"], each) for each in windows(size, max(self.choose_size(size)))]
        boxes, scores = map(torch.cat, zip(*found, strict=True))
        return self.model.select(inputs, boxes, scores, size)
