import torch
from timm.layers import Attention
from torch import Tensor


def attend_head_by_head(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """From (N, T, heads, D) to the same. One head's scores stay in a CPU's cache."""
    heads = zip((queries * queries.shape[3] ** -0.5).unbind(2), keys.unbind(2), values.unbind(2), strict=True)
    return torch.stack([(q @ k.mT).softmax(2) @ v for q, k, v in heads], dim=2)


class HeadByHeadAttention(Attention):
    """For bfloat16 on a CPU, from which torch's fused form gains nothing."""

    @staticmethod
    def can_replace(module: torch.nn.Module) -> bool:
        return type(module) is Attention and module.gate is None and not module.attn_drop.p

    def forward(self, x: Tensor, attn_mask: Tensor | None = None, is_causal: bool = False) -> Tensor:
        if attn_mask is not None or is_causal or not (x.is_cpu and torch.is_autocast_enabled("cpu")):
            return super().forward(x, attn_mask, is_causal)
        queries, keys, values = self.qkv(x).unflatten(2, (3, self.num_heads, -1)).unbind(2)
        attended = attend_head_by_head(self.q_norm(queries), self.k_norm(keys), values)
        return self.proj_drop(self.proj(self.norm(attended.flatten(2))))
