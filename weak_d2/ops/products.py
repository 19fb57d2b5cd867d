"""Batched matrix products for AMD's AVX-512 cores, on which torch's MKL runs at under half their speed."""

from typing import Any

import numpy as np
import torch
from llvmlite.binding import get_host_cpu_name
from numba import prange
from torch import Tensor

from .compiling import kernel
from .simd import WIDTH, aligned_rows, load, multiply_add, splat, store

BEATS_TORCH = get_host_cpu_name().startswith("znver") and bool(torch.cpu.get_capabilities().get("avx512_f"))
DEPTH = 128  # Rows of the right factor in one tile, which stays in the first-level cache.


@kernel
def _multiply(left: Any, right: Any, out: Any, add: bool) -> None:
    """Six rows at a time, which takes 24 of the 32 registers. The last rows repeat to fill their six."""
    strips, last = right.shape[2] // WIDTH, left.shape[1] - 1
    for task in prange(len(left) * strips):
        batch, column, tile = np.int64(task) // strips, np.int64(task) % strips * WIDTH, aligned_rows(DEPTH)
        for start in range(0, right.shape[1], DEPTH):
            part, sums = left[batch, :, start : start + DEPTH], out[batch]
            for k in range(part.shape[1]):
                store(tile, (k, 0), load(right, (batch, start + k, column)))
            for a in range(0, last + 1, 6):
                b, c, d, e, f = min(a + 1, last), min(a + 2, last), min(a + 3, last), min(a + 4, last), min(a + 5, last)
                sa = sb = sc = sd = se = sf = splat(0.0)
                if add or start:
                    sa, sb, sc = load(sums, (a, column)), load(sums, (b, column)), load(sums, (c, column))
                    sd, se, sf = load(sums, (d, column)), load(sums, (e, column)), load(sums, (f, column))
                ra, rb, rc, rd, re, rf = part[a], part[b], part[c], part[d], part[e], part[f]
                for k in range(part.shape[1]):
                    row = load(tile, (k, 0))
                    sa, sb = multiply_add(splat(ra[k]), row, sa), multiply_add(splat(rb[k]), row, sb)
                    sc, sd = multiply_add(splat(rc[k]), row, sc), multiply_add(splat(rd[k]), row, sd)
                    se, sf = multiply_add(splat(re[k]), row, se), multiply_add(splat(rf[k]), row, sf)
                store(sums, (a, column), sa)
                store(sums, (b, column), sb)
                store(sums, (c, column), sc)
                store(sums, (d, column), sd)
                store(sums, (e, column), se)
                store(sums, (f, column), sf)


def batched_product(left: Tensor, right: Tensor, out: Tensor, add: bool = False) -> Tensor:
    """out = left @ right, or += with `add`. `right` and `out` are contiguous, with columns in multiples of `WIDTH`."""
    if BEATS_TORCH:
        _multiply(left, right, out, add)
        return out
    return torch.baddbmm(out, left, right, beta=int(add), out=out)
