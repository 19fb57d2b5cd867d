"""How a model is run: where, at what precision, and on how many images at once."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Self

import torch
from detectron2.config import CfgNode

from .choices import choose
from .parallel import in_parallel
from .progress import progress


def _has_bfloat16(device: str) -> bool:
    """Emulated bfloat16 is slower than float32."""
    if device == "cuda":
        return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return device == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


class Runtime(NamedTuple):
    device: str = "cpu"  # "cuda" or "mps"
    bfloat16: bool = False
    image_per_thread: bool = False

    @classmethod
    def from_config(cls, cfg: CfgNode) -> Self:
        device = cfg.MODEL.DEVICE.partition(":")[0]
        options = {"auto": False, "fastest": _has_bfloat16(device), "float32": False, "bfloat16": True}
        bfloat16 = choose(options.items(), "WEAK.PRECISION", cfg.WEAK.PRECISION) or cfg.SOLVER.AMP.ENABLED
        return cls(device, bfloat16, cfg.WEAK.IMAGE_PER_THREAD and device != "mps")  # Its queue takes one thread.

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device, torch.bfloat16, self.bfloat16)

    def map[Item, Result](
        self, work: Callable[[Item], Result], items: Iterable[Item], description: str = ""
    ) -> Iterator[Result]:
        """The results of work that runs the model, in order."""
        if self.image_per_thread:
            return in_parallel(work, items, description, look_ahead=4)
        return map(work, progress(items, description))

    def for_count(self, images: int) -> Self:
        """A lone image gets all the threads."""
        return self._replace(image_per_thread=self.image_per_thread and images > 1)
