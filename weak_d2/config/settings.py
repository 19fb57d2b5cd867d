"""A config as settings: a flat mapping from dotted keys to values."""

from ast import literal_eval
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from typing import Any

from detectron2.config import CfgNode

from ..utils.choices import IMPORT_ADVICE
from ..utils.errors import UserError

type Settings = dict[str, Any]


def flatten(node: Mapping[str, Any], prefix: str = "") -> Settings:
    return {
        **(flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value})
        for key, value in node.items()
    }


@contextmanager
def editing(cfg: CfgNode) -> Iterator[CfgNode]:
    was_frozen = cfg.is_frozen()
    cfg.defrost()
    try:
        yield cfg
    finally:
        if was_frozen:
            cfg.freeze()


def _coerce(value: Any, current: Any) -> Any:
    """`value` as the type of `current`, or a TypeError. Text stays text where text is wanted."""
    if isinstance(value, str) and not isinstance(current, str):
        with suppress(ValueError, SyntaxError):
            parsed = literal_eval(value.capitalize() if isinstance(current, bool) else value)
            value = parsed
    if isinstance(current, tuple | list):
        return type(current)(value if isinstance(value, tuple | list) else [value])
    if type(current) is float and type(value) is int:
        return float(value)
    if current is None or type(value) is type(current):
        return value
    raise TypeError


def apply_settings(cfg: CfgNode, settings: Mapping[str, Any], origin: object) -> None:
    """Set dotted keys, blaming `origin` for one that is unknown or of the wrong type."""
    known = flatten(cfg)
    for key, value in settings.items():
        if key not in known:
            advice = [f"Did you mean {guess}?" for guess in get_close_matches(key.upper(), known, n=1, cutoff=0.8)]
            raise UserError(" ".join([f"{origin}: unknown config key {key}.", *advice, IMPORT_ADVICE]))
        *parents, leaf = key.split(".")
        node = cfg
        for parent in parents:
            node = node[parent]
        try:
            node[leaf] = _coerce(value, known[key])
        except TypeError:
            raise UserError(f"{origin}: {key} takes a value like {known[key]!r}, not {value!r}.") from None


def apply_overrides(cfg: CfgNode, overrides: Sequence[str]) -> None:
    """Apply a command line's `KEY VALUE ...`."""
    if len(overrides) % 2:
        raise UserError(f"Config overrides come as KEY VALUE pairs, which this is not: {' '.join(map(str, overrides))}")
    settings = dict(zip(overrides[::2], overrides[1::2], strict=True))
    if "SOLVER.EPOCHS" in settings:
        cfg.SOLVER.MAX_ITER, cfg.SOLVER.ITER_RANGE = 0, (1, 10**9)
    apply_settings(cfg, settings, "command line")
