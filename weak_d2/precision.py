import torch
from detectron2.config import CfgNode
from llvmlite.binding import get_host_cpu_features

from .choices import choose

CPU_FEATURES = get_host_cpu_features()


def uses_bfloat16(cfg: CfgNode) -> bool:
    """What `WEAK.PRECISION` comes to on this machine. Emulated bfloat16 is slower than float32."""
    on_gpu = torch.device(cfg.MODEL.DEVICE).type == "cuda"
    native = (
        torch.cuda.is_bf16_supported(including_emulation=False) if on_gpu else CPU_FEATURES.get("avx512bf16", False)
    )
    options = {"auto": native and on_gpu, "fastest": native, "float32": False, "bfloat16": True}
    return choose(options.items(), "WEAK.PRECISION", cfg.WEAK.PRECISION)


def autocast(cfg: CfgNode) -> torch.autocast:
    return torch.autocast(torch.device(cfg.MODEL.DEVICE).type, torch.bfloat16, uses_bfloat16(cfg))
