"""torchvision's RoIPool, vectorised over channels and spread over threads."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torchvision.ops import RoIPool

from .compiling import kernel
from .simd import WIDTH, empty, load, splat, store, where_greater


def snap_to_grid(boxes: Tensor, scale: float) -> Tensor:
    """The cells that RoIPool takes for the corners of `boxes`: rounded, with halves away from zero."""
    cells = boxes * scale
    return cells.long() + (2 * cells.frac()).long()


def _bin_edges(first: Tensor, last: Tensor, bins: int, size: int) -> Tensor:
    """(boxes, bins, 2): where each bin starts and stops along one axis, in torchvision's float32 arithmetic."""
    edges = torch.arange(bins + 1) * ((last - first + 1).clamp(min=1).float() / bins)[:, None]
    return (torch.stack([edges[:, :-1].floor(), edges[:, 1:].ceil()], 2).long() + first[:, None, None]).clamp(0, size)


@kernel
def _pool(planes: Any, rows: Any, columns: Any, pooled: Any, sources: Any) -> None:
    """Fill `pooled` (boxes, channels, bins^2), and `sources` with each maximum's cell unless it is empty."""
    bins, width = rows.shape[1], planes.shape[2]
    for plane in prange(len(planes)):
        maxima = np.empty((bins * bins, WIDTH), np.float32)
        cells = np.empty((bins * bins, WIDTH), np.float32)
        for box in range(len(rows)):
            for k in range(bins * bins):
                top, bottom = rows[box, k // bins, 0], rows[box, k // bins, 1]
                left, right = columns[box, k % bins, 0], columns[box, k % bins, 1]
                best = splat(-np.inf if top < bottom and left < right else 0.0)
                for y in range(top, bottom):
                    for x in range(left, right):
                        value = load(planes, (plane, y, x, 0))
                        best = where_greater(value, best, value, best)
                store(maxima, (k, 0), best)
                if len(sources):
                    cell = splat(-1.0)
                    for y in range(bottom - 1, top - 1, -1):  # Backwards, so that the first of equals wins.
                        for x in range(right - 1, left - 1, -1):
                            value = load(planes, (plane, y, x, 0))
                            cell = where_greater(load(maxima, (k, 0)), value, cell, splat(y * width + x))
                    store(cells, (k, 0), cell)
            for channel in range(WIDTH):
                for k in range(bins * bins):
                    pooled[box, plane * WIDTH + channel, k] = maxima[k, channel]
                if len(sources):
                    for k in range(bins * bins):
                        sources[box, plane * WIDTH + channel, k] = cells[k, channel]


@kernel
def _unpool(gradient: Any, sources: Any, result: Any) -> None:
    for first in prange(len(result) // 8):
        for box in range(len(gradient)):
            for channel in range(first * 8, first * 8 + 8):
                for k in range(gradient.shape[2]):
                    if sources[box, channel, k] >= 0:
                        result[channel, sources[box, channel, k]] += gradient[box, channel, k]


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, cells: Tensor, bins: int) -> Tensor:
        _, channels, height, width = ctx.shape = features.shape
        planes = features[0].unflatten(0, (-1, WIDTH)).permute(0, 2, 3, 1).contiguous()
        rows = _bin_edges(cells[:, 1], cells[:, 3], bins, height)
        columns = _bin_edges(cells[:, 0], cells[:, 2], bins, width)
        pooled = empty(len(cells), channels, bins, bins)
        index_type = np.int16 if height * width <= 2**15 else np.int32  # These are held through the peak of memory.
        sources = empty(len(cells) * ctx.needs_input_grad[0], channels, bins * bins, dtype=index_type)
        _pool(planes, rows, columns, pooled.flatten(2), sources)
        ctx.save_for_backward(sources)
        return pooled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        result = torch.zeros(ctx.shape)
        _unpool(gradient.flatten(2).contiguous(), ctx.saved_tensors[0], result[0].flatten(1))
        return result.contiguous(memory_format=torch.channels_last), None, None


class VectorisedRoIPool(RoIPool):
    """Faster for the boxes of one image, in square bins."""

    def forward(self, features: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        bins, *others = {*np.ravel(self.output_size).tolist()}
        features = features.float()  # torchvision's wants the type of the boxes, and bfloat16 cannot count pixels.
        if others or len(features) > 1 or features.shape[1] % WIDTH or not features.is_cpu or torch.jit.is_tracing():
            return super().forward(features, rois)
        boxes = rois[:, 1:] if isinstance(rois, Tensor) else rois[0]
        return _Pool.apply(features, snap_to_grid(boxes, self.spatial_scale), bins)
