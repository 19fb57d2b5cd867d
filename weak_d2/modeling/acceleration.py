"""Models are plain modules. `accelerate` gives them faster forms afterwards, with the same weights and results."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torchvision.ops import RoIPool

from ..ops.attention import HeadByHeadAttention
from ..ops.roi_pool import VectorisedRoIPool
from ..ops.sparse_linear import SparseInputLinear
from ..ops.winograd import WinogradConv2d
from .timm_backbones import TimmBackbone
from .vit import FrozenViT

CPU_PATCHES = 2048  # In one pass. Larger buffers are fetched from the system anew, page by page, in every layer.


class ViTInParts(FrozenViT):
    def forward(self, images: Tensor) -> dict[str, Tensor]:
        at_once = max(CPU_PATCHES * self.patch**2 // images[0, 0].numel(), 1) if images.is_cpu else len(images)
        parts = [super().forward(part) for part in images.split(at_once)]
        return parts[0] if len(parts) == 1 else {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def _fast_form(module: nn.Module) -> type[nn.Module]:
    for form in (WinogradConv2d, HeadByHeadAttention):
        if form.can_replace(module):
            return form
    forms: dict[type, type[nn.Module]] = {RoIPool: VectorisedRoIPool, FrozenViT: ViTInParts}
    return forms.get(type(module), type(module))


def accelerate[Model: nn.Module](model: Model) -> Model:
    """In place. Each form is a subclass that adds no state, so a module only changes its class."""
    for module in model.modules():
        module.__class__ = _fast_form(module)
        if isinstance(module, TimmBackbone):
            module.to(memory_format=torch.channels_last)
        for layer, following in pairwise(module if isinstance(module, nn.Sequential) else ()):
            if type(layer) is nn.Linear and isinstance(following, nn.ReLU):
                layer.__class__ = SparseInputLinear
    return model
