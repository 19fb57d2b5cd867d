"""Numba's compiler, as the kernels use it."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from threading import Lock
from typing import Any

import numba
import torch

from ..utils.parallel import openmp

# A second thread pool would compete with torch's OpenMP threads, which spin while they wait.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]  # type: ignore[attr-defined]
_ONE_AT_A_TIME = Lock()  # Numba's last resort, its workqueue, aborts the process if two threads enter it.


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`njit`, cached on disk if there is a place to write."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:
            return numba.njit(**options)(function)

    return decorate


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile `function` for tensors, and run its `prange` loops on as many threads as torch uses."""
    on_arrays = compiled(parallel=True)(function)

    @wraps(function)
    def run(*args: Any) -> None:
        threads = torch.get_num_threads()
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        with _ONE_AT_A_TIME if numba.threading_layer() == "workqueue" else nullcontext():
            on_arrays(*(arg.detach().numpy() if isinstance(arg, torch.Tensor) else arg for arg in args))
        if torch.get_num_threads() != threads:  # Numba's first launch resets this thread's count.
            openmp().limit(limits=threads)

    return run
