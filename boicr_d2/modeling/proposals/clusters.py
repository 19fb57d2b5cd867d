"""Proposals from a feature map: the box of every cluster met while merging neighbouring patches greedily."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.structures import ImageList, Instances
from torch import Tensor, nn

from weak_d2.modeling.timm_backbones import FEATURES
from weak_d2.modeling.vit import KEYS
from weak_d2.ops.compiling import compiled

from .boxes import as_proposals


@compiled(fastmath={"reassoc", "contract"}, nogil=True)
def _merge_cost(means: np.ndarray, sizes: np.ndarray, a: int, b: int, power: float) -> float:
    distance = np.float32(0)
    for channel in range(means.shape[1]):
        difference = means[a, channel] - means[b, channel]
        distance += difference * difference
    return distance * (sizes[a] * sizes[b] / (sizes[a] + sizes[b])) ** power


@compiled(nogil=True)
def merge_clusters(vectors: np.ndarray, power: float) -> np.ndarray:
    """The (H * W - 1, 4) boxes, in cells, of the clusters of (H, W, D) vectors, in the order that they form.

    With `power` 1 this is Ward's rule, which favours clusters of equal size; lower, small objects last longer.
    """
    height, width, _ = vectors.shape
    means, sizes = vectors.reshape(height * width, -1).copy(), np.ones(height * width)
    boxes = np.array([[x, y, x + 1, y + 1] for y in range(height) for x in range(width)])
    edges, live = np.empty((2 * height * width, 2), np.int64), 0
    for cell in range(height * width):
        for neighbour, exists in ((cell + 1, (cell + 1) % width > 0), (cell + width, cell < (height - 1) * width)):
            edges[live, 0], edges[live, 1] = cell, neighbour
            live += exists
    costs = np.array([_merge_cost(means, sizes, a, b, power) for a, b in edges[:live]])
    merged = np.empty((height * width - 1, 4), np.int64)
    last_seen = np.full(height * width, -1)
    for step in range(len(merged)):
        a, b = edges[costs[:live].argmin()]
        means[a] += (means[b] - means[a]) * np.float32(sizes[b] / (sizes[a] + sizes[b]))
        sizes[a] += sizes[b]
        boxes[a, :2], boxes[a, 2:] = np.minimum(boxes[a, :2], boxes[b, :2]), np.maximum(boxes[a, 2:], boxes[b, 2:])
        merged[step] = boxes[a]
        last_seen[a] = last_seen[b] = step
        for edge in range(live - 1, -1, -1):  # Point the edges of both at `a`, and drop those that repeat.
            first, second = edges[edge, 0], edges[edge, 1]
            if first in (a, b) or second in (a, b):
                other = second if first in (a, b) else first
                if last_seen[other] == step:
                    live -= 1
                    edges[edge], costs[edge] = edges[live], costs[live]
                else:
                    last_seen[other] = step
                    edges[edge, 0], edges[edge, 1] = a, other
                    costs[edge] = _merge_cost(means, sizes, a, other, power)
    return merged


@PROPOSAL_GENERATOR_REGISTRY.register()
class FeatureClusters(nn.Module):
    """Clusters the backbone's keys if it gives them, and else its features. It has nothing to learn."""

    @configurable
    def __init__(self, *, in_feature: str, stride: int, powers: Sequence[float], min_cells: int) -> None:
        super().__init__()
        self.in_feature, self.stride, self.powers, self.min_cells = in_feature, stride, list(powers), min_cells

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        name = KEYS if KEYS in input_shape else FEATURES
        return {
            "in_feature": name,
            "stride": input_shape[name].stride,
            "powers": cfg.BOICR.CLUSTER_POWERS,
            "min_cells": cfg.BOICR.CLUSTER_MIN_CELLS,
        }

    def forward(
        self, images: ImageList, features: dict[str, Tensor], targets: object = None
    ) -> tuple[list[Instances], dict[str, Any]]:
        maps = features[self.in_feature].detach().float().cpu().permute(0, 2, 3, 1)
        return [self._propose(*image) for image in zip(maps, images.image_sizes, strict=True)], {}

    def _propose(self, values: Tensor, size: tuple[int, int]) -> Instances:
        vectors = F.normalize(values - values.mean((0, 1)), dim=2).contiguous().numpy()
        cells = np.unique(np.concatenate([merge_clusters(vectors, float(power)) for power in self.powers]), axis=0)
        return as_proposals(cells[(cells[:, 2:] - cells[:, :2]).min(1) >= self.min_cells] * self.stride, size)
