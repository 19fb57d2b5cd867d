"""The models as the authors' programs compute them: torch's stock operators, and no work saved.

The tests hold the fast paths to these, and the speed benchmark divides by them.
"""

import copy
from typing import Any

import torch
import torchvision
from torch import Tensor, nn

from boicr_d2.modeling.box_features import PooledBoxFeatures
from weak_d2.backbones import FEATURES, TimmBackbone
from weak_d2.fast.sparse_linear import SparseInputLinear
from weak_d2.fast.winograd import WinogradConv2d


class _PlainBackbone(TimmBackbone):
    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {FEATURES: self.network(images.contiguous())}


class _PlainPooling(PooledBoxFeatures):
    def forward(self, features: dict[str, Tensor], boxes: Tensor) -> Tensor:
        return self.head(torchvision.ops.roi_pool(features[self.in_feature], [boxes], self.bins, 1 / self.stride))


_PLAIN_CLASSES: dict[type, type] = {
    TimmBackbone: _PlainBackbone,
    PooledBoxFeatures: _PlainPooling,
    SparseInputLinear: nn.Linear,
    WinogradConv2d: nn.Conv2d,
}


def plain_twin(model: nn.Module) -> Any:
    """A copy of `model`, with the same weights and none of the fast paths."""
    twin = copy.deepcopy(model)
    for module in twin.modules():
        module.__class__ = _PLAIN_CLASSES.get(type(module), type(module))
    return twin.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
