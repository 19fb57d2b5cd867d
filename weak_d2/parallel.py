"""An item on each of torch's threads. For work that releases the GIL, that beats sharing every operator among them."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Barrier
from typing import TypeVar

import torch
from detectron2.config import CfgNode

from .progress import progress

Item = TypeVar("Item")
Result = TypeVar("Result")
LOOK_AHEAD = 16  # Items for each thread: enough to get past a slow one, and few enough to bound the memory.


def single_threaded_workers() -> ThreadPoolExecutor:
    count = torch.get_num_threads()
    pool, all_started = ThreadPoolExecutor(count), Barrier(count)

    def start(_: int) -> None:
        torch.get_num_threads()  # A thread takes the default when it first uses torch, so that must come first.
        torch.set_num_threads(1)
        all_started.wait()

    try:
        list(pool.map(start, range(count)))
    finally:
        all_started.abort()  # After Ctrl-C, some would wait for ever.
        torch.set_num_threads(count)  # The workers changed that default, too.
    return pool


def _results(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    pool, pending = single_threaded_workers(), deque[Future[Result]]()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) >= LOOK_AHEAD * torch.get_num_threads():
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
    finally:
        pool.shutdown(cancel_futures=True)


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item], description: str = "") -> Iterator[Result]:
    """The results, in order."""
    return iter(progress(_results(work, items), description, total=len(items)))


def in_turn(work: Callable[[Item], Result], items: Sequence[Item], description: str = "") -> Iterator[Result]:
    return map(work, progress(items, description))


def runs_image_per_thread(cfg: CfgNode) -> bool:
    return cfg.WEAK.IMAGE_PER_THREAD and cfg.MODEL.DEVICE == "cpu"


def through_model(
    cfg: CfgNode, work: Callable[[Item], Result], items: Sequence[Item], description: str = ""
) -> Iterator[Result]:
    """The results of work that runs the model, in order. A lone image gets all the threads."""
    return (in_parallel if runs_image_per_thread(cfg) and len(items) > 1 else in_turn)(work, items, description)
