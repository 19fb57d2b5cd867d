"""The models as the authors' programs compute them: torch's stock operators, and no work saved.

The tests hold the fast paths to these, and the speed benchmark divides by them.
"""

from typing import Any

import torch
import torchvision
from torch import Tensor, nn

from boicr_d2.modeling.box_features import PooledBoxFeatures
from fdl_d2.meta_arch import FDL
from weak_d2.backbones import FEATURES, TimmBackbone
from weak_d2.fast.sparse_linear import SparseInputLinear
from weak_d2.fast.winograd import WinogradConv2d


class _PlainBackbone(TimmBackbone):
    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {FEATURES: self.network(images.contiguous())}


class _PlainPooling(PooledBoxFeatures):
    def forward(self, features: dict[str, Tensor], boxes: Tensor) -> Tensor:
        return self.head(torchvision.ops.roi_pool(features[self.in_feature], [boxes], self.bins, 1 / self.stride))


class _PlainFDL(FDL):
    def region_count(self) -> int:
        return self.settings.REGIONS


_PLAIN_CLASSES: dict[type, type] = {
    FDL: _PlainFDL,
    TimmBackbone: _PlainBackbone,
    PooledBoxFeatures: _PlainPooling,
    SparseInputLinear: nn.Linear,
    WinogradConv2d: nn.Conv2d,
}


def make_plain(model: nn.Module) -> Any:
    """Take the fast paths out of `model`, and leave its weights."""
    for module in model.modules():
        module.__class__ = _PLAIN_CLASSES.get(type(module), type(module))
    return model.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
