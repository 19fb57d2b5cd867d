"""Settings that are out of range, or that would have no effect."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from detectron2.config import CfgNode, get_cfg

from ..utils.errors import UserError
from .settings import flatten

type Ranges = Mapping[str, tuple[float, float]]
SHARE, COUNT, NOT_NEGATIVE = (0, 1), (1, math.inf), (0, math.inf)
MAX_SIDE = 4096  # Of an image inside a network. A model file could otherwise ask for any amount of memory.
RANGES: Ranges = {
    "WEAK.HOLD_OUT": (0, 0.9),
    "WEAK.GALLERY_SIZE": NOT_NEGATIVE,
    "INPUT.READ_SIDE": (1, 2**15),
    "INPUT.MIN_SIDE": (1, 512),
    "INPUT.MIN_SIZE_TRAIN": (0, MAX_SIDE),
    "INPUT.MIN_SIZE_TEST": (0, MAX_SIDE),
    "INPUT.MAX_SIZE_TRAIN": (1, MAX_SIDE),
    "INPUT.MAX_SIZE_TEST": (0, MAX_SIDE),
    "TEST.AUG.MIN_SIZES": (1, MAX_SIDE),
    "TEST.AUG.MAX_SIZE": (1, MAX_SIDE),
    "TEST.EVAL_PERIOD": NOT_NEGATIVE,
    "MODEL.PIXEL_STD": (1e-6, math.inf),
    "DATALOADER.NUM_WORKERS": NOT_NEGATIVE,
    "SOLVER.IMS_PER_BATCH": COUNT,
    "SOLVER.IMS_PER_PASS": NOT_NEGATIVE,
    "SOLVER.BASE_LR": NOT_NEGATIVE,
    "SOLVER.WEIGHT_DECAY": NOT_NEGATIVE,
    "SOLVER.MOMENTUM": SHARE,
    "SOLVER.WARMUP_SHARE": SHARE,
    "SOLVER.CHECKPOINT_PERIOD": NOT_NEGATIVE,
    "VIS_PERIOD": NOT_NEGATIVE,
}
# Stock keys, or their beginnings, that nothing here honours; and those that only our own loader does not.
UNSUPPORTED = ("MODEL.MASK_ON", "MODEL.KEYPOINT_ON", "TEST.PRECISE_BN.ENABLED", "FLOAT32_PRECISION")
UNSUPPORTED_BY_LOADER = ("INPUT.CROP.ENABLED", "DATALOADER.SAMPLER_TRAIN", "DATALOADER.REPEAT_")


def _numbers(value: Any) -> list[Any]:
    return [*_numbers(each) for each in value] if isinstance(value, list | tuple) else [value]


def check_ranges(cfg: CfgNode, ranges: Ranges) -> None:
    """A key may hold a list, all of whose numbers must be in its range."""
    settings = flatten(cfg)
    for key, (low, high) in ranges.items():
        if not all(isinstance(each, int | float) and low <= each <= high for each in _numbers(settings[key])):
            bounds = f"from {low:g} to {high:g}" if high < math.inf else f"{low:g} or more"
            raise UserError(f"{key} is {settings[key]}, but must be {bounds}.")


def stock_defaults(keys: Iterable[str]) -> dict[str, Any]:
    """Detectron2's values of those keys that begin with one of `keys`."""
    return {key: value for key, value in flatten(get_cfg()).items() if key.startswith(tuple(keys))}


def refuse_if_set(cfg: CfgNode, keys: Iterable[str], part: str, fixed: Mapping[str, Any] = frozendict()) -> None:
    """Stock `keys` must be at Detectron2's defaults, and the `fixed` ones at their values."""
    settings = flatten(cfg)
    for key, default in {**stock_defaults(keys), **fixed}.items():
        if _numbers(settings[key]) != _numbers(default):
            raise UserError(f"{key} is {settings[key]!r}, which {part} cannot honour. Leave it at {default!r}.")


def check_shared_config(cfg: CfgNode) -> None:
    check_ranges(cfg, RANGES)
    refuse_if_set(cfg, UNSUPPORTED, "weak-d2")
    if cfg.SOLVER.AMP.ENABLED and cfg.WEAK.PRECISION == "float32":
        raise UserError("SOLVER.AMP.ENABLED asks for bfloat16, and WEAK.PRECISION for float32. Leave one out.")
    if not 1 <= len(cfg.TEST.AUG.MIN_SIZES) <= 32:
        raise UserError("TEST.AUG.MIN_SIZES must hold from 1 to 32 sizes.")
