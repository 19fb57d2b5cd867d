"""Every random choice follows from `SEED` and a position, so a checkpoint needs no generator's state."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from threading import Lock
from typing import Any

import numpy as np

from .cache import digest

_GLOBAL_GENERATOR = Lock()


def derive_seed(*parts: object) -> int:
    return int(digest(parts)[:8], 16)


@contextmanager
def seeded_by(sample: Mapping[str, Any]) -> Iterator[None]:
    """For Detectron2's augmentations. They draw from NumPy's global generator, so threads take turns at it."""
    if "seed" not in sample:
        yield
        return
    with _GLOBAL_GENERATOR:
        np.random.seed(sample["seed"])
        yield


def generator_for(sample: Mapping[str, Any]) -> np.random.Generator:
    """The source of a model's random choices about one image. Stock loaders give no seed."""
    return np.random.default_rng(sample["seed"] if "seed" in sample else np.random.randint(2**31))
