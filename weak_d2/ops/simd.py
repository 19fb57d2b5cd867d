"""Vectors for Numba kernels, which otherwise cannot keep a row of running sums in registers.

Nothing here checks bounds: `load` and `store` touch `WIDTH` consecutive floats of a contiguous last axis.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

WIDTH = 64  # Eight AVX2 registers: enough independent sums to keep both multiply-add units busy.
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)


class _VectorType(types.Type):
    pass


_vector = _VectorType("weak_d2.vector")
# Callers leave out an intrinsic's first parameter, which type checkers cannot follow.
intrinsic: Callable[[Callable[..., Any]], Any] = numba.extending.intrinsic


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def is_plain_float(tensor: torch.Tensor) -> bool:
    """Whether `tensor` is one that the kernels take: float32 on the CPU, outside autocast and tracing."""
    plain = tensor.is_cpu and tensor.dtype == torch.float32
    return plain and not torch.is_autocast_enabled("cpu") and not torch.jit.is_tracing()


def empty(*shape: int, dtype: type = np.float32) -> torch.Tensor:
    """`torch.empty` in NumPy's memory. NumPy asks for huge pages, which makes large buffers cheap to touch."""
    size = math.prod(shape)
    buffer: np.ndarray = np.empty(size + 64, dtype)
    skip = -buffer.ctypes.data % 64 // buffer.itemsize  # A load that straddles cache lines costs two.
    return torch.from_numpy(buffer[skip : skip + size].reshape(shape))


@numba.njit(inline="always")
def aligned_rows(count: int) -> np.ndarray:
    """Scratch for `count` vectors inside a kernel, aligned as `empty` is."""
    buffer = np.empty((count + 1) * WIDTH, np.float32)
    skip = -np.int64(buffer.ctypes.data) % 64 // 4
    return buffer[skip : skip + count * WIDTH].reshape(count, WIDTH)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    values = cgutils.unpack_tuple(builder, args[1])
    index = [context.cast(builder, value, kind, types.intp) for value, kind in zip(values, index_type, strict=True)]
    return builder.bitcast(cgutils.get_item_pointer(context, builder, array_type, array, index), _VECTOR.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    return _vector(array, index), lambda c, builder, s, args: builder.load(_address(c, builder, s, args), align=4)


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=4)

    return types.void(array, index, vector), generate


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), args[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))

    return _vector(types.float32), generate


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(builder.fmul(args[0], args[1], flags=["contract"]), args[2], flags=["contract"])

    return _vector(a, b, c), generate


@intrinsic
def where_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", args[0], args[1]), args[2], args[3])

    return _vector(a, b, then, otherwise), generate
