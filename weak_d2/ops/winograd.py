"""3x3 convolution by Winograd's F(4x4, 3x3): a quarter of the multiplications, forward and backward.

A tile is 4x4 outputs, computed from 6x6 inputs. Maps are (N, H, W, C) and spectra are (36, tiles, C).
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor, nn

from .compiling import kernel
from .products import batched_product
from .simd import WIDTH, aligned_rows, empty, is_plain_float, load, multiply_add, splat, store

Matrix = tuple[np.float32, ...]


def _constant(matrix: np.ndarray) -> Matrix:
    """A flat tuple, so that Numba knows the size and unrolls."""
    return tuple(matrix.astype(np.float32).flat)


def _transforms(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Toom-Cook's input, filter and output matrices for five points and infinity."""
    inputs, filters, outputs = (np.vstack([np.vander(points, n, increasing=True), np.eye(n)[-1]]) for n in (6, 3, 4))
    return np.linalg.inv(inputs).T, filters, outputs.T


# These points lose less precision than the usual 0, 1, -1, 2, -2.
_INPUT, _FILTER, _OUTPUT = _transforms(np.array([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2]))
INPUT, OUTPUT, OUTPUT_ADJOINT = _constant(_INPUT), _constant(_OUTPUT), _constant(_OUTPUT.T)
FILTER, FILTER_ADJOINT = _constant(_FILTER), _constant(_FILTER.T)
TILES_AT_ONCE = 512  # Keeps the spectra near the cache, and the products large enough to be efficient.
MIN_TILES = 96  # Below this, transforming the filters costs more than is saved.


@njit(inline="always")
def _scratch(rows: int, columns: int) -> np.ndarray:
    return aligned_rows(rows * columns).reshape(rows, columns, WIDTH)


@njit(inline="always")
def _mix_rows(matrix: Matrix, rows: int, block: np.ndarray, mixed: np.ndarray) -> None:
    """mixed = (matrix @ block).T, on vectors. Twice over, this is matrix @ block @ matrix.T."""
    inner = len(matrix) // rows
    for column in range(block.shape[1]):
        for row in range(rows):
            total = splat(0.0)
            for k in range(inner):
                total = multiply_add(splat(matrix[row * inner + k]), load(block, (k, column, 0)), total)
            store(mixed, (column, row, 0), total)


@kernel
def _to_spectra(maps: Any, tiles: Any, dilation: int, margin: int, matrix: Matrix, spectra: Any) -> None:
    side = len(matrix) // 6
    for group in prange((len(tiles) + 15) // 16):
        block, half, whole = _scratch(side, side), _scratch(side, 6), _scratch(6, 6)
        for tile in range(group * 16, min(group * 16 + 16, len(tiles))):
            image, top, left = tiles[tile, 0], tiles[tile, 1], tiles[tile, 2]
            for channel in range(0, maps.shape[3], WIDTH):
                for i in range(side):
                    for j in range(side):
                        y, x = top + (i - margin) * dilation, left + (j - margin) * dilation
                        inside = 0 <= y < maps.shape[1] and 0 <= x < maps.shape[2]
                        store(block, (i, j, 0), load(maps, (image, y, x, channel)) if inside else splat(0.0))
                _mix_rows(matrix, 6, block, half)
                _mix_rows(matrix, 6, half, whole)
                for k in range(36):
                    store(spectra, (k, tile, channel), load(whole, (k // 6, k % 6, 0)))


@kernel
def _from_spectra(spectra: Any, tiles: Any, dilation: int, matrix: Matrix, bias: Any, maps: Any) -> None:
    side = len(matrix) // 6
    for group in prange((len(tiles) + 15) // 16):
        block, half, whole = _scratch(6, 6), _scratch(6, side), _scratch(side, side)
        for tile in range(group * 16, min(group * 16 + 16, len(tiles))):
            image, top, left = tiles[tile, 0], tiles[tile, 1], tiles[tile, 2]
            for channel in range(0, maps.shape[3], WIDTH):
                for k in range(36):
                    store(block, (k // 6, k % 6, 0), load(spectra, (k, tile, channel)))
                _mix_rows(matrix, len(matrix) // 6, block, half)
                _mix_rows(matrix, len(matrix) // 6, half, whole)
                for i in range(side):
                    for j in range(side):
                        y, x = top + i * dilation, left + j * dilation
                        if y < maps.shape[1] and x < maps.shape[2]:
                            value = multiply_add(splat(1.0), load(whole, (i, j, 0)), load(bias, (channel,)))
                            store(maps, (image, y, x, channel), value)


def _tile_chunks(maps: Tensor, dilation: int, channels: int) -> Iterator[tuple[np.ndarray, Tensor, Tensor]]:
    """Chunks of tiles as rows of (image, top, left), with scratch spectra of the maps' and of `channels` channels.

    A dilated convolution is several plain ones on interleaved pixels, so its tiles interleave.
    """
    tops, lefts = (np.flatnonzero(np.arange(size) % (4 * dilation) < dilation) for size in maps.shape[1:3])
    tiles = np.stack(np.meshgrid(np.arange(len(maps)), tops, lefts, indexing="ij"), axis=-1).reshape(-1, 3)
    chunks = np.array_split(tiles, -(-len(tiles) // TILES_AT_ONCE))
    scratch = [empty(36 * len(chunks[0]), size) for size in (maps.shape[3], channels)]
    for chunk in chunks:
        first, second = (buffer[: 36 * len(chunk)].view(36, len(chunk), -1) for buffer in scratch)
        yield chunk, first, second


def _one_tile_each(filters: int, corner: int = 0) -> np.ndarray:
    """K filters are K maps of 3x3, and are transformed as such."""
    return np.stack([np.arange(filters), *np.full((2, filters), corner)], axis=1)


def _filter_spectra(weight: Tensor, mirrored: bool) -> Tensor:
    """(36, K, C) from (K, C, 3, 3). Mirrored filters are read backwards from their last corner."""
    spectra = empty(36, *weight.shape[:2])
    tiles = _one_tile_each(len(weight), corner=2 * mirrored)
    _to_spectra(weight.permute(0, 2, 3, 1).contiguous(), tiles, -1 if mirrored else 1, 0, FILTER, spectra)
    return spectra


def _convolve(maps: Tensor, filters: Tensor, bias: Tensor | None, dilation: int) -> Tensor:
    channels = filters.shape[2]
    bias = torch.zeros(channels) if bias is None else bias
    result = empty(*maps.shape[:3], channels)
    for tiles, spectra, products in _tile_chunks(maps, dilation, channels):
        _to_spectra(maps, tiles, dilation, 1, INPUT, spectra)
        _from_spectra(batched_product(spectra, filters, products), tiles, dilation, OUTPUT, bias, result)
    return result.permute(0, 3, 1, 2)


def _weight_gradient(maps: Tensor, gradient: Tensor, dilation: int) -> Tensor:
    filters, channels = gradient.shape[3], maps.shape[3]
    total, result = empty(36, filters, channels), empty(filters, 3, 3, channels)
    for index, (tiles, spectra, gradient_spectra) in enumerate(_tile_chunks(maps, dilation, filters)):
        _to_spectra(maps, tiles, dilation, 1, INPUT, spectra)
        _to_spectra(gradient, tiles, dilation, 0, OUTPUT_ADJOINT, gradient_spectra)
        batched_product(gradient_spectra.mT, spectra, total, add=index > 0)
    _from_spectra(total, _one_tile_each(filters), 1, FILTER_ADJOINT, torch.zeros(channels), result)
    return result.permute(0, 3, 1, 2)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor | None, dilation: int) -> Tensor:
        maps = images.permute(0, 2, 3, 1).contiguous()
        ctx.save_for_backward(maps, weight)
        ctx.dilation = dilation
        # Detached, since autograd forbids an in-place ReLU on a view made here.
        return _convolve(maps, _filter_spectra(weight.transpose(0, 1), mirrored=False), bias, dilation).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight = ctx.saved_tensors
        gradient = gradient.permute(0, 2, 3, 1).contiguous()
        for_images, for_weight, for_bias, _ = ctx.needs_input_grad
        return (
            _convolve(gradient, _filter_spectra(weight, mirrored=True), None, ctx.dilation) if for_images else None,
            _weight_gradient(maps, gradient, ctx.dilation) if for_weight else None,
            gradient.sum((0, 1, 2)) if for_bias else None,
            None,
        )


class WinogradConv2d(nn.Conv2d):
    @staticmethod
    def can_replace(conv: nn.Module) -> bool:
        return (
            type(conv) is nn.Conv2d
            and (conv.kernel_size, conv.stride, conv.groups, conv.padding_mode) == ((3, 3), (1, 1), 1, "zeros")
            and conv.padding == conv.dilation == conv.dilation[::-1]
            and conv.in_channels % WIDTH == conv.out_channels % WIDTH == 0
        )

    def forward(self, images: Tensor) -> Tensor:
        if is_plain_float(images) and images.numel() >= MIN_TILES * 16 * self.in_channels:
            return _Convolution.apply(images, self.weight, self.bias, self.dilation[0])
        return super().forward(images)
