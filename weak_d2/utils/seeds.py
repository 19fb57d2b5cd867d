"""Every random choice follows from `SEED` and a position, so a checkpoint needs no generator's state."""

from collections.abc import Mapping
from typing import Any

import torch

from .digests import digest


def derive_seed(*parts: object) -> int:
    return int(digest(parts)[:8], 16)


def seed_of(sample: Mapping[str, Any]) -> int:
    """For the random choices about one training image. Stock loaders give no seed, and torch draws one."""
    return sample["seed"] if "seed" in sample else int(torch.randint(2**31, ()))
