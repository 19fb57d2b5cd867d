"""A vision transformer from timm, such as DINOv2, as a Detectron2 backbone."""

from typing import Any, Self

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor

from ..utils.errors import UserError
from .timm_backbones import FEATURES, timm_keywords
from .timm_models import create_timm_model

MIDDLE, KEYS, ATTENTION, CLASS_TOKEN = "middle", "keys", "attention", "class_token"
ALL_FROZEN = 100  # More stages than any ViT has.
MAX_PATCHES = 128**2  # Attention takes memory by the square of this.


@BACKBONE_REGISTRY.register()
class FrozenViT(Backbone):
    """Maps of the last and the middle tokens, the last keys and the class token's attention; and that token, as 1x1.

    The last tokens say what a patch is, and the middle ones keep its edges. Keys tell neighbouring objects apart
    better, and attention shuns background.
    `freeze_at` freezes the embeddings (1) and the blocks after them (2, 3, ...).
    """

    @configurable
    def __init__(self, *, name: str, weights: str = "pretrained", freeze_at: int = ALL_FROZEN) -> None:
        super().__init__()
        if not name.startswith(("vit_", "deit", "test_vit")):
            raise UserError(f"FrozenViT needs one of timm's plain vision transformers, not {name}.")
        options = {"num_classes": 0, "dynamic_img_size": True, "dynamic_img_pad": True}
        self.network = network = create_timm_model(name, weights, **options).requires_grad_(freeze_at <= 0).eval()
        self.patch = network.patch_embed.patch_size[0]
        self.frozen = freeze_at > len(network.blocks)
        for stage in [] if self.frozen else [*network.blocks[max(freeze_at - 1, 0) :], network.norm]:
            stage.requires_grad_()

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        return timm_keywords(cfg)

    @property
    def size_divisibility(self) -> int:
        return self.patch

    def output_shape(self) -> dict[str, ShapeSpec]:
        widths = dict.fromkeys((FEATURES, MIDDLE, KEYS), self.network.embed_dim) | {ATTENTION: 1}
        maps = {name: ShapeSpec(channels=width, stride=self.patch) for name, width in widths.items()}
        return maps | {CLASS_TOKEN: ShapeSpec(channels=self.network.embed_dim, height=1, width=1)}

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        grid = [(side + self.patch - 1) // self.patch for side in images.shape[2:]]
        if not torch.compiler.is_exporting() and grid[0] * grid[1] > MAX_PATCHES:
            raise UserError(
                f"An input of {grid[1]} x {grid[0]} patches is over a ViT's limit of {MAX_PATCHES:,}. "
                "Lower INPUT.MAX_SIZE_TEST, TEST.AUG.MIN_SIZES or FDL.CROP."
            )
        last, depth = self.network.blocks[-1], len(self.network.blocks)
        wanted = sorted({depth // 2 - 1, depth - 2})
        layers = self.network.forward_intermediates(
            images, wanted, return_prefix_tokens=True, stop_early=True, output_fmt="NLC", intermediates_only=True
        )
        middle, before_last = (torch.cat(layers[index][::-1], dim=1) for index in (0, -1))
        tokens = self.network.norm(last(before_last))
        queries, keys, _ = last.attn.qkv(last.norm1(before_last)).unflatten(2, (3, last.attn.num_heads, -1)).unbind(2)
        attention = (torch.einsum("nhd,nthd->nth", queries[:, 0], keys) * last.attn.scale).softmax(1)
        rows = {FEATURES: tokens, KEYS: keys.flatten(2), ATTENTION: attention.mean(2, keepdim=True) * tokens.shape[1]}
        rows[MIDDLE] = F.layer_norm(middle, middle.shape[2:])
        maps = {name: each[:, self.network.num_prefix_tokens :].unflatten(1, grid) for name, each in rows.items()}
        maps[CLASS_TOKEN] = tokens[:, None, :1]
        # Frozen maps are rounded as the cache rounds them, so that a result does not depend on what was cached.
        return {name: (each.half() if self.frozen else each).float().permute(0, 3, 1, 2) for name, each in maps.items()}
