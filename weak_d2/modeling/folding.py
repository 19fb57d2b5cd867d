"""At test, a batch norm is a fixed scale and shift, which the convolution before it can hold."""

import copy
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from timm.models import FeatureListNet
from timm.models.resnet import BasicBlock, Bottleneck
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from ..ops.winograd import WinogradConv2d

_PLAIN = nn.Conv2d, WinogradConv2d  # Some of timm's standardise their weights.
_IN_ORDER = BasicBlock, Bottleneck, FeatureListNet, nn.Sequential  # These hand a layer's output to the next alone.


def _pairs(model: nn.Module) -> Iterator[tuple[nn.Module, tuple[str, Any], tuple[str, Any]]]:
    for parent in model.modules():
        for (first, conv), (second, norm) in pairwise(parent.named_children() if type(parent) in _IN_ORDER else ()):
            if type(conv) in _PLAIN and type(norm) is nn.BatchNorm2d and norm.track_running_stats:
                yield parent, (first, conv), (second, norm)


def with_norms_folded[Model: nn.Module](model: Model) -> Model:
    """A copy for prediction, which shares the other weights; or the model itself, if it has nothing to fold."""
    if not any(_pairs(model)):
        return model
    model = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()}).eval()
    for parent, (first, conv), (second, norm) in list(_pairs(model)):
        setattr(parent, first, fuse_conv_bn_eval(conv, norm))
        setattr(parent, second, nn.Identity())
    return model
