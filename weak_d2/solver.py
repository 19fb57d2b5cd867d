"""The optimiser, and what surrounds its step."""

import torch
from detectron2.config import CfgNode
from detectron2.solver import get_default_optimizer_params
from torch import nn

from .choices import choose


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    solver = cfg.SOLVER
    groups = get_default_optimizer_params(
        model,
        base_lr=solver.BASE_LR,
        weight_decay_norm=solver.WEIGHT_DECAY_NORM,
        bias_lr_factor=solver.BIAS_LR_FACTOR,
        weight_decay_bias=solver.WEIGHT_DECAY_BIAS,
    )
    optimizers = {
        "SGD": (torch.optim.SGD, {"momentum": solver.MOMENTUM, "nesterov": solver.NESTEROV}),
        "AdamW": (torch.optim.AdamW, {}),
    }
    optimizer, options = choose(optimizers.items(), "SOLVER.OPTIMIZER", solver.OPTIMIZER)
    return optimizer(groups, lr=solver.BASE_LR, weight_decay=solver.WEIGHT_DECAY, fused=True, **options)


def clip_gradients(cfg: CfgNode, model: nn.Module) -> None:
    """Detectron2's `SOLVER.CLIP_GRADIENTS`, except that "norm" is the whole gradient's, not each tensor's."""
    clip = cfg.SOLVER.CLIP_GRADIENTS
    if not clip.ENABLED:
        return
    if choose({"norm": True, "value": False}.items(), "SOLVER.CLIP_GRADIENTS.CLIP_TYPE", clip.CLIP_TYPE):
        nn.utils.clip_grad_norm_(model.parameters(), clip.CLIP_VALUE, clip.NORM_TYPE)
    else:
        nn.utils.clip_grad_value_(model.parameters(), clip.CLIP_VALUE)


def rescale_momentum(cfg: CfgNode, optimizer: torch.optim.Optimizer, step: int) -> None:
    """Call before `step`. Where the rate falls, the authors of Boosted-OICR scale the momentum with it."""
    if cfg.SOLVER.RESCALE_MOMENTUM and step in cfg.SOLVER.STEPS:
        for state in optimizer.state.values():
            if state.get("momentum_buffer") is not None:  # Only SGD with momentum has one.
                state["momentum_buffer"].mul_(cfg.SOLVER.GAMMA)
