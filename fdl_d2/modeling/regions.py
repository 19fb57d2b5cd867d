"""Choosing and cropping regions for a whole batch at once. Boxes are x0, y0, x1, y1, and may overhang the image."""

import torch
import torch.nn.functional as F
from torch import Tensor


def select_regions(scores: Tensor, overlapping: Tensor, count: int) -> Tensor:
    """Greedy NMS: (N, count) anchors, best first, from (N, A) scores and the (A, A) pairs that overlap too much."""
    remaining, chosen = scores.detach(), []
    for _ in range(count):
        chosen.append(remaining.argmax(1))
        remaining = remaining.masked_fill(overlapping[chosen[-1]], -torch.inf)
    return torch.stack(chosen, dim=1)


def crop_regions(images: Tensor, boxes: Tensor, size: int) -> Tensor:
    """(N * M, C, size, size) bilinear crops of (N, M, 4) boxes, with zeros outside the (N, C, H, W) images."""
    height, width = images.shape[2:]
    steps = (torch.arange(size, device=boxes.device) + 0.5) / size
    x0, y0, x1, y1 = boxes[..., None].unbind(2)
    xs, ys = torch.lerp(x0, x1, steps) * (2 / width) - 1, torch.lerp(y0, y1, steps) * (2 / height) - 1
    grid = torch.stack(torch.broadcast_tensors(xs[:, :, None, :], ys[:, :, :, None]), dim=-1)
    strips = F.grid_sample(images, grid.flatten(1, 2), align_corners=False)  # An image's crops, one below another.
    return strips.unflatten(2, (-1, size)).transpose(1, 2).flatten(0, 1)
