"""Attention maps and the object box. A `frame` is the box of the original image that the network saw."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from weak_d2.modeling.timm_backbones import FEATURES
from weak_d2.modeling.vit import ATTENTION

type Maps = dict[str, Tensor]


def grad_cam(features: Maps, class_weights: Tensor) -> Tensor:
    """(N, C, h, w) Grad-CAM maps, up to scale. After average pooling, a class's gradient is its row of weights."""
    return F.relu(torch.einsum("ndhw,cd->nchw", features[FEATURES], class_weights))


def foreground(features: Maps, class_weights: Tensor) -> Tensor:
    """(N, C, h, w): each patch's likeness to those that a ViT attends to. Attention alone marks little but the head."""
    patches = features[FEATURES]
    patches = F.normalize(patches - patches.mean((2, 3), keepdim=True))
    typical = (patches * features[ATTENTION]).mean((2, 3), keepdim=True)
    return F.relu((patches * typical).sum(1, keepdim=True)).expand(-1, len(class_weights), -1, -1)


ATTENTION_MAPS = {"grad_cam": grad_cam, "foreground": foreground}


def to_unit_range(attention: Tensor) -> Tensor:
    """A flat map says nothing of where the object is, and becomes all ones."""
    low, high = attention.aminmax()
    return (attention - low) / (high - low) if high > low else torch.ones_like(attention)


def to_original(boxes: Tensor, frame: Tensor) -> Tensor:
    """From shares of the network's input to pixels of the original image."""
    return boxes * (frame[2:] - frame[:2]).repeat(2) + frame[:2].repeat(2)


def object_box(attention: Tensor, frame: Tensor, threshold: float, mask_side: int) -> Tensor:
    """The one rectangle round everything in an (h, w) map that reaches `threshold` of its range."""
    mask = to_unit_range(F.interpolate(attention[None, None], mask_side, mode="bilinear")[0, 0]) >= threshold
    xs, ys = mask.any(0).nonzero()[:, 0], mask.any(1).nonzero()[:, 0]
    return to_original(torch.stack([xs[0], ys[0], xs[-1] + 1, ys[-1] + 1]) / mask_side, frame)


def over_whole_image(attention: Tensor, frame: Tensor, width: int, height: int, side: int) -> np.ndarray:
    """An (h, w) map from 0 to 1, resampled to cover the whole image with `side` cells on its long side."""
    scale = side / max(width, height)
    x0, y0, x1, y1 = (frame * scale).round().long().tolist()
    whole = torch.zeros(max(round(height * scale), y0 + 1, y1), max(round(width * scale), x0 + 1, x1))
    size = max(y1 - y0, 1), max(x1 - x0, 1)
    seen = F.interpolate(to_unit_range(attention)[None, None], size, mode="bilinear")[0, 0]
    whole[y0 : y0 + size[0], x0 : x0 + size[1]] = seen
    return whole.numpy()
