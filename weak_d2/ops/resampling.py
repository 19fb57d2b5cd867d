"""Resizing as Pillow does it, in plain tensor operators. ONNX's readers differ on its own antialiased resizing."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .sizes import Size, at_least


def _triangle(distances: Tensor) -> Tensor:
    return (1 - distances).clamp(min=0)


def _cubic(distances: Tensor) -> Tensor:
    near, far = distances.clamp(max=1), distances.clamp(1, 2)
    return (1.5 * near - 2.5) * near * near + 1 - 0.5 * (far - 1) * (far - 2) * (far - 2)


_KERNELS = {"bilinear": (_triangle, 1), "bicubic": (_cubic, 2)}  # With their radii.


def resample(values: Tensor, axis: int, length: int, mode: str = "bilinear") -> Tensor:
    (kernel, radius), old = _KERNELS[mode], values.shape[axis]
    scale = torch.full((), old, dtype=torch.float32) / length
    reach, centres = scale.clamp(min=1), (torch.arange(length)[:, None] + 0.5) * scale
    taps = torch.arange(at_least(2 * radius * ((old + length - 1) // length), 2))
    places = (centres - radius * reach + 0.5).floor() + taps
    weights = kernel(((places + 0.5 - centres) / reach).abs()) * ((places >= 0) & (places < old))
    lines = values.transpose(0, axis).contiguous()
    near = F.embedding(places.long().clamp(0, old - 1), lines.flatten(1))  # It becomes ONNX's plain, fast Gather.
    sums = (weights / weights.sum(1, keepdim=True))[:, None] @ near
    return sums.view(length, *lines.shape[1:]).transpose(0, axis)


def resize_pixels(image: Tensor, size: Size) -> Tensor:
    """An (H, W, 3) image of whole numbers."""
    for axis in (1, 0):
        image = (resample(image, axis, size[axis]) + 0.5).floor()
    return image


class PlainResizing(TorchFunctionMode):
    """Within it, `resample` does every antialiased `interpolate`."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not F.interpolate or not kwargs["antialias"]:
            return func(*args, **(kwargs or {}))
        height, width = kwargs["size"] if isinstance(kwargs["size"], Sequence) else [kwargs["size"]] * 2
        return resample(resample(args[0], 2, height, kwargs["mode"]), 3, width, kwargs["mode"])
