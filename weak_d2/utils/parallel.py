"""An item on each of torch's threads. For work that releases the GIL, that beats sharing every operator among them."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from operator import length_hint

import torch
from threadpoolctl import ThreadpoolController

from .progress import progress

MAX_WORKERS = 8  # Each holds an image's memory. With more cores, each takes several.
LOOK_AHEAD = 16  # Items for each worker: enough to get past a slow one, and few enough to bound the memory.


@cache
def openmp() -> ThreadpoolController:
    """OpenMP keeps a count for each thread, whereas `torch.set_num_threads` also changes the process's default."""
    return ThreadpoolController().select(user_api="openmp")


def _take_threads(count: int) -> None:
    torch.get_num_threads()  # A thread takes the default when it first uses torch, so that must come first.
    openmp().limit(limits=count)


def worker_count() -> int:
    return min(torch.get_num_threads(), MAX_WORKERS)


def worker_pool(most: int = MAX_WORKERS) -> ThreadPoolExecutor:
    """Workers that share out the calling thread's cores."""
    workers = min(worker_count(), most)
    return ThreadPoolExecutor(workers, initializer=_take_threads, initargs=(torch.get_num_threads() // workers,))


def in_parallel[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], description: str = "", look_ahead: int = LOOK_AHEAD
) -> Iterator[Result]:
    """The results, in order."""
    pool, total = worker_pool(), length_hint(items) or None
    try:
        yield from progress(pool.map(work, items, buffersize=look_ahead * worker_count()), description, total=total)
    finally:
        pool.shutdown(cancel_futures=True)
