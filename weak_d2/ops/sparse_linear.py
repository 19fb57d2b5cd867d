"""A linear layer that skips zeros. After a ReLU, most of its inputs and most of its gradients are zero."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor, nn

from .compiling import kernel
from .simd import WIDTH, aligned_rows, empty, is_plain_float, load, multiply_add, splat, store

DEPTH = 112  # Rows of the dense factor in one tile: 28 KiB, which stays in the first-level cache.
ROWS_AT_ONCE = 1024
MAX_DENSITY = 0.45  # Above this the dense product is as fast.
MIN_SIDE = 192  # Below this, packing the tiles costs more than is saved.


@kernel
def _compress(matrix: Any, starts: Any, columns: Any, values: Any) -> None:
    """Compressed sparse rows, separately for each band of `DEPTH` columns."""
    for band in prange(len(starts)):
        count = 0
        part = matrix[:, band * DEPTH : (band + 1) * DEPTH]
        for row in range(part.shape[0]):
            starts[band, row] = count
            for column in range(part.shape[1]):
                value = part[row, column]
                columns[band, count], values[band, count] = column, value
                count += value != 0
        starts[band, part.shape[0]] = count


@kernel
def _multiply(starts: Any, columns: Any, values: Any, dense: Any, product: Any) -> None:
    for strip in prange(dense.shape[1] // WIDTH):
        left = strip * WIDTH
        tile, sums = aligned_rows(DEPTH), aligned_rows(ROWS_AT_ONCE)
        for top in range(0, len(product), ROWS_AT_ONCE):
            rows = min(ROWS_AT_ONCE, len(product) - top)
            sums[:rows] = 0
            for band in range(len(starts)):
                part = dense[band * DEPTH : (band + 1) * DEPTH]
                if dense.strides[1] == dense.itemsize:
                    for k in range(len(part)):
                        store(tile, (k, 0), load(part, (k, left)))
                else:
                    for j in range(WIDTH):
                        for k in range(len(part)):
                            tile[k, j] = part[k, left + j]
                for row in range(rows):
                    total = load(sums, (row, 0))
                    for entry in range(starts[band, top + row], starts[band, top + row + 1]):
                        at = np.uint64(entry)
                        total = multiply_add(splat(values[band, at]), load(tile, (columns[band, at], 0)), total)
                    store(sums, (row, 0), total)
            if product.strides[1] == product.itemsize:
                for row in range(rows):
                    store(product, (top + row, left), load(sums, (row, 0)))
            else:
                for j in range(WIDTH):
                    for row in range(rows):
                        product[top + row, left + j] = sums[row, j]


def _product(sparse: Tensor, dense: Tensor, out: Tensor) -> None:
    """out = sparse @ dense. Any of the three may be a transposed view."""
    sample = sparse[::17, ::13]
    if (
        min(*sparse.shape, dense.shape[1]) < MIN_SIDE
        or dense.shape[1] % WIDTH
        or (sample.count_nonzero() > MAX_DENSITY * sample.numel())
    ):
        torch.mm(sparse, dense, out=out)
        return
    rows, bands = len(sparse), -(-sparse.shape[1] // DEPTH)
    starts = torch.empty(bands, rows + 1, dtype=torch.int32)
    # Room for a dense matrix, but pages that are never written take no memory.
    columns, values = torch.empty(bands, rows * DEPTH, dtype=torch.uint8), torch.empty(bands, rows * DEPTH)
    _compress(sparse, starts, columns, values)
    _multiply(starts, columns, values, dense, out)


def _new_product(sparse: Tensor, dense: Tensor) -> Tensor:
    out = empty(len(sparse), dense.shape[1])
    _product(sparse, dense, out)
    return out


class _Product(torch.autograd.Function):
    """inputs @ weight.T, with the gradient of the inputs alone."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(weight)
        return _new_product(inputs, weight.T)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _new_product(gradient, ctx.saved_tensors[0]), None


class _AddBias(torch.autograd.Function):
    """It also gives the weight's gradient, so that this and the inputs are freed before the inputs' one is made."""

    @staticmethod
    def forward(ctx: Any, product: Tensor, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(inputs)
        ctx.mark_dirty(product)
        return product.add_(bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (inputs,), gradient, for_weight = ctx.saved_tensors, gradient.contiguous(), None
        if ctx.needs_input_grad[2]:
            for_weight = empty(gradient.shape[1], inputs.shape[1])
            _product(inputs.T, gradient, for_weight.T)
        return gradient, None, for_weight, gradient.sum(0)


class SparseInputLinear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        if not is_plain_float(inputs) or inputs.ndim != 2 or self.bias is None:
            return super().forward(inputs)
        inputs = inputs.contiguous()
        return _AddBias.apply(_Product.apply(inputs, self.weight.detach()), inputs.detach(), self.weight, self.bias)
