import torch
from detectron2.config import CfgNode

from .choices import choose


def autocast(cfg: CfgNode) -> torch.autocast:
    """The context that `WEAK.PRECISION` asks for."""
    device = torch.device(cfg.MODEL.DEVICE).type
    has_bfloat16 = device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    options = {"auto": has_bfloat16, "float32": False, "bfloat16": True}
    return torch.autocast(device, torch.bfloat16, choose(options.items(), "WEAK.PRECISION", cfg.WEAK.PRECISION))
