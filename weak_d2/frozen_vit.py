"""A frozen vision transformer from timm, such as DINOv2, as a Detectron2 backbone."""

from collections.abc import Callable
from typing import Any, Self

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .backbones import FEATURES, create_timm_model
from .errors import UserError

KEYS, ATTENTION, CLASS_TOKEN = "keys", "attention", "class_token"
CPU_PATCHES = 2048  # In one pass. Larger buffers are fetched from the system anew, page by page, in every layer.


def attend_head_by_head(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """On (N, heads, T, D). One head's scores stay in a CPU's cache; torch's fused form gains nothing from bfloat16."""
    heads = zip((queries * queries.shape[3] ** -0.5).unbind(1), keys.unbind(1), values.unbind(1), strict=True)
    return torch.stack([(q @ k.mT).softmax(2) @ v for q, k, v in heads], dim=2).transpose(1, 2)


class _Attention(TorchFunctionMode):
    """Keeps what one layer puts out, and speeds up attention. Unlike a hook, it sees its own thread's calls only."""

    def __init__(self, watched: nn.Linear) -> None:
        super().__init__()
        self.watched = watched

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_plain_attention = func is F.scaled_dot_product_attention and kwargs.get("attn_mask") is None
        if is_plain_attention and kwargs.get("scale") is None and torch.is_autocast_enabled("cpu"):
            return attend_head_by_head(*args)
        result = func(*args, **kwargs)
        if func is F.linear and any(each is self.watched.weight for each in (*args, *kwargs.values())):
            self.output = result
        return result


@BACKBONE_REGISTRY.register()
class FrozenViT(Backbone):
    """Maps of the last tokens, the last block's keys and its class token's attention; and that token, as a 1x1 map.

    Tokens say what a patch is. Keys tell neighbouring objects apart better, and attention shuns background.
    """

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec) -> None:
        super().__init__()
        if not cfg.MODEL.TIMM.NAME.startswith(("vit_", "deit", "test_vit")):
            raise UserError(f"FrozenViT needs one of timm's plain vision transformers, not {cfg.MODEL.TIMM.NAME}.")
        options = {"num_classes": 0, "dynamic_img_size": True, "dynamic_img_pad": True}
        self.network = create_timm_model(cfg, **options).requires_grad_(False).eval()
        self.patch = self.network.patch_embed.patch_size[0]
        for block in self.network.blocks:
            block.attn.fused_attn = True

    @property
    def size_divisibility(self) -> int:
        return self.patch

    def output_shape(self) -> dict[str, ShapeSpec]:
        widths = {FEATURES: self.network.embed_dim, KEYS: self.network.embed_dim, ATTENTION: 1}
        maps = {name: ShapeSpec(channels=width, stride=self.patch) for name, width in widths.items()}
        return maps | {CLASS_TOKEN: ShapeSpec(channels=self.network.embed_dim, height=1, width=1)}

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @torch.no_grad()
    def forward(self, images: Tensor) -> dict[str, Tensor]:
        at_once = max(CPU_PATCHES * self.patch**2 // images[0, 0].numel(), 1) if images.is_cpu else len(images)
        parts = [self._maps(part) for part in images.split(at_once)]
        # Rounded to the precision of the cache, so that a result does not depend on what was cached.
        return {name: torch.cat([part[name] for part in parts]).half().float().permute(0, 3, 1, 2) for name in parts[0]}

    def _maps(self, images: Tensor) -> dict[str, Tensor]:
        """As (N, H, W, C)."""
        last: Any = self.network.blocks[-1].attn
        with _Attention(last.qkv) as projected:
            tokens = self.network.forward_features(images)
        queries, keys, _ = projected.output.unflatten(2, (3, last.num_heads, -1)).unbind(2)
        attention = (torch.einsum("nhd,nthd->nth", queries[:, 0], keys) * last.scale).softmax(1).mean(2, keepdim=True)
        grid = [-(-side // self.patch) for side in images.shape[2:]]
        rows = {FEATURES: tokens, KEYS: keys.flatten(2), ATTENTION: attention * tokens.shape[1]}
        maps = {name: each[:, self.network.num_prefix_tokens :].unflatten(1, grid) for name, each in rows.items()}
        return maps | {CLASS_TOKEN: tokens[:, None, :1]}
