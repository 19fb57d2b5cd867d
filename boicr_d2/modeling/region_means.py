"""Means of a map over boxes, their parts and their surroundings, from an integral image. Units are whole cells."""

import torch
import torch.nn.functional as F
from torch import Tensor


def to_cells(boxes: Tensor, stride: int) -> Tensor:
    """Rounded to the grid, and at least one cell in size."""
    cells = (boxes / stride).round().long()
    return torch.cat([cells[:, :2], torch.maximum(cells[:, 2:], cells[:, :2] + 1)], dim=1)


def outer_strips(cells: Tensor, share: float) -> Tensor:
    """(R, 4, 4): the strips just outside each side of (R, 4) boxes, as wide as a `share` of the box."""
    x0, y0, x1, y1 = cells.unbind(1)
    dx, dy = ((cells[:, 2:] - cells[:, :2]) * share).round().long().clamp(min=1).unbind(1)
    corners = [x0 - dx, y0, x0, y1, x1, y0, x1 + dx, y1, x0, y0 - dy, x1, y0, x0, y1, x1, y1 + dy]
    return torch.stack(corners, dim=1).view(-1, 4, 4)


def inner_grid(cells: Tensor, bins: int) -> Tensor:
    """(R, bins * bins, 4): the bins of each box, rounded outwards so that none is empty."""
    index = torch.arange(bins, device=cells.device)
    steps = torch.cartesian_prod(index, index).view(-1, 2)
    origin, size = cells[:, None, :2], (cells[:, 2:] - cells[:, :2])[:, None]
    return torch.cat([origin + size * steps // bins, origin - size * (-1 - steps) // bins], dim=2)


def region_means(values: Tensor, regions: Tensor) -> Tensor:
    """(..., D) means of (H, W, D) `values` over the part of each (..., 4) region that is on the map, or 0."""
    height, width, depth = values.shape
    integral = F.pad(values.float().cumsum(0).cumsum(1), (0, 0, 1, 0, 1, 0)).view(-1, depth)
    x0, x1 = regions[..., 0::2].clamp(0, width).reshape(-1, 2).unbind(1)
    y0, y1 = regions[..., 1::2].clamp(0, height).reshape(-1, 2).unbind(1)
    corners = torch.stack([y0, y1, y0, y1], dim=1) * (width + 1) + torch.stack([x0, x1, x1, x0], dim=1)
    inverse_area = 1 / ((x1 - x0) * (y1 - y0)).clamp(min=1)
    weights = torch.stack([inverse_area, inverse_area, -inverse_area, -inverse_area], dim=1)
    return F.embedding_bag(corners, integral, per_sample_weights=weights, mode="sum").view(*regions.shape[:-1], depth)
