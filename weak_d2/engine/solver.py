"""The optimiser, and clipping."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.solver import get_default_optimizer_params
from torch import Tensor, nn

from ..utils.choices import choose
from .muon import Muon

type Clip = Callable[[Iterable[Tensor]], object]


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    solver = cfg.SOLVER
    groups = get_default_optimizer_params(
        model,
        base_lr=solver.BASE_LR,
        weight_decay_norm=solver.WEIGHT_DECAY_NORM,
        bias_lr_factor=solver.BIAS_LR_FACTOR,
        weight_decay_bias=solver.WEIGHT_DECAY_BIAS,
    )
    optimizers: dict[str, tuple[Any, dict[str, Any]]] = {
        "SGD": (torch.optim.SGD, {"momentum": solver.MOMENTUM, "nesterov": solver.NESTEROV, "fused": True}),
        "AdamW": (torch.optim.AdamW, {"fused": True}),
        "Muon": (Muon, {"momentum": solver.MOMENTUM}),
    }
    optimizer, options = choose(optimizers.items(), "SOLVER.OPTIMIZER", solver.OPTIMIZER)
    return optimizer(groups, lr=solver.BASE_LR, weight_decay=solver.WEIGHT_DECAY, **options)


def build_clip(cfg: CfgNode) -> Clip | None:
    """Detectron2's `SOLVER.CLIP_GRADIENTS`, except that "norm" is the whole gradient's, not each tensor's."""
    clip = cfg.SOLVER.CLIP_GRADIENTS
    options: dict[str, Clip] = {
        "norm": partial(nn.utils.clip_grad_norm_, max_norm=clip.CLIP_VALUE, norm_type=clip.NORM_TYPE),
        "value": partial(nn.utils.clip_grad_value_, clip_value=clip.CLIP_VALUE),
    }
    return choose(options.items(), "SOLVER.CLIP_GRADIENTS.CLIP_TYPE", clip.CLIP_TYPE) if clip.ENABLED else None
