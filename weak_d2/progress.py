"""Long loops: a progress bar with the time left, and threads for work that releases the GIL."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from tqdm import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")


def progress(items: Iterable[Any] | None, description: str, unit: str = "image", **options: Any) -> tqdm:
    """Silent without a description."""
    interval = 0.5 if sys.stderr.isatty() else 30  # A log file does not want two lines a second.
    return tqdm(
        items,
        description,
        unit=unit,
        delay=2,
        smoothing=0.05,
        mininterval=interval,
        maxinterval=2 * interval,
        disable=not (description and comm.is_main_process()),
        **options,
    )


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item], description: str) -> Iterator[Result]:
    """An item on each of torch's threads, which is faster than sharing every operator among them."""
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield from progress(pool.map(work, items), description, total=len(items))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def through_model(
    cfg: CfgNode, work: Callable[[Item], Result], items: Sequence[Item], description: str = "", fewest: int = 2
) -> Iterator[Result]:
    """The results, in order, of work that runs the model. Below `fewest` items, each gets all the threads."""
    if cfg.WEAK.IMAGE_PER_THREAD and cfg.MODEL.DEVICE == "cpu" and len(items) >= fewest:
        return in_parallel(work, items, description)
    return map(work, progress(items, description))
