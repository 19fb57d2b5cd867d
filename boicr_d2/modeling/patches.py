"""The input of the parts that work patch by patch. The ROI heads add it to the features if a part `reads_patches`."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from detectron2.layers import ShapeSpec
from torch import Tensor

from weak_d2.ops.sizes import Size, at_least, rounded_ratio

PATCHES = "patches"


def whole_patches(size: Size, long_side: int, patch: int) -> Size:
    counts = (rounded_ratio(each * long_side, at_least(torch.sym_max(*size), 1) * patch) for each in size)
    height, width = (at_least(count, 3) * patch for count in counts)
    return height, width


def patch_shape(input_shape: dict[str, ShapeSpec], names: Sequence[str]) -> ShapeSpec:
    return ShapeSpec(channels=sum(input_shape[name].channels for name in names), stride=input_shape[names[0]].stride)


def normalised_patches(features: dict[str, Tensor], names: Sequence[str]) -> Tensor:
    """(H, W, D): one image's named maps side by side, each at unit variance in every patch."""
    maps = (features[name][0].permute(1, 2, 0) for name in names)
    return torch.cat([F.layer_norm(each, [int(each.shape[2])]) for each in maps], dim=2)
