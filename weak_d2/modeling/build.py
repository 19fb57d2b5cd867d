import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY, ROI_HEADS_REGISTRY
from detectron2.modeling import build_model as build_plain_model
from torch import nn

from ..config.settings import editing
from ..utils.choices import choose
from ..utils.errors import UserError
from .acceleration import accelerate
from .timm_models import SkipInitialisation


def build_model(cfg: CfgNode, accelerated: bool = True) -> nn.Module:
    """Detectron2's `build_model`, with messages for wrong names."""
    choose(META_ARCH_REGISTRY, "MODEL.META_ARCHITECTURE", cfg.MODEL.META_ARCHITECTURE)
    choose(ROI_HEADS_REGISTRY, "MODEL.ROI_HEADS.NAME", cfg.MODEL.ROI_HEADS.NAME)
    devices = {"cpu": torch.cpu, "cuda": torch.cuda, "mps": torch.mps}
    if not choose(devices.items(), "MODEL.DEVICE", cfg.MODEL.DEVICE.partition(":")[0]).is_available():
        raise UserError(f"MODEL.DEVICE is {cfg.MODEL.DEVICE}, but torch finds no GPU of that kind.")
    model = build_plain_model(cfg)
    return accelerate(model) if accelerated else model


def build_blank_model(cfg: CfgNode, accelerated: bool = True) -> nn.Module:
    """A model whose every weight is about to be loaded. It downloads nothing, and draws no weights."""
    with editing(cfg.clone()) as blank:
        blank.MODEL.TIMM.WEIGHTS = "random"
    with SkipInitialisation():
        return build_model(blank, accelerated)
