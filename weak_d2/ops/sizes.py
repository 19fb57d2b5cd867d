"""Arithmetic on sizes that an exported model knows only when it runs. Otherwise they are plain numbers."""

from typing import Any

import torch

type Size = tuple[int, int]  # height, width


def at_least(size: Any, least: int) -> int:
    """`max`. The exporter sees a new unknown, since it would take hours to simplify nested formulas."""
    if not isinstance(size, torch.SymInt):
        return max(size, least)
    size = torch.full((1,), size).clamp(min=least).item()
    torch._check(size >= least)
    return size


def rounded_ratio(numerator: int, denominator: int) -> int:
    """`round` of the quotient."""
    return (2 * numerator + denominator - 1 + numerator // denominator % 2) // (2 * denominator)
