"""Muon (Jordan et al. 2024), with which a small new network needs about a third of AdamW's steps.

torch's and timm's orthogonalise in bfloat16, which is eight times slower on a CPU without it.
"""

from collections.abc import Iterable
from typing import Any

import torch
from timm.optim.muon import zeropower_via_newtonschulz
from torch import Tensor

MIN_ROWS = 32  # Fewer are an output layer's.
NEWTON_SCHULZ = [(3.4445, -4.775, 2.0315)]


class Muon(torch.optim.Optimizer):
    """Hidden layers step along their orthogonalised momentum, scaled as AdamW's steps are. The rest use AdamW."""

    def __init__(self, params: Iterable[Any], lr: float, weight_decay: float, momentum: float = 0.9) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    direction = self._direction(weight.grad, self.state[weight], group["momentum"])
                    weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(direction, alpha=group["lr"])

    @staticmethod
    def _direction(gradient: Tensor, state: dict[str, Any], momentum: float) -> Tensor:
        mean = state.setdefault("mean", torch.zeros_like(gradient)).lerp_(gradient, 1 - momentum)
        if gradient.ndim > 1 and len(gradient) >= MIN_ROWS:
            ahead = gradient.lerp(mean, momentum).flatten(1)
            orthogonal = zeropower_via_newtonschulz(ahead, 5, NEWTON_SCHULZ, dtype=torch.float32)
            return (orthogonal * 0.2 * max(ahead.shape) ** 0.5).reshape(gradient.shape)
        square = state.setdefault("square", torch.zeros_like(gradient)).lerp_(gradient.square(), 0.001)
        state["step"] = steps = state.get("step", 0) + 1
        return mean / (1 - momentum**steps) / ((square / (1 - 0.999**steps)).sqrt() + 1e-8)
