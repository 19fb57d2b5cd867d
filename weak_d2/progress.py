"""Long loops: a progress bar with the time left, and threads for work that releases the GIL."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch
from detectron2.utils import comm
from tqdm import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")


def progress(items: Iterable[Any] | None, description: str, unit: str = "image", **options: Any) -> tqdm:
    interval = 0.5 if sys.stderr.isatty() else 30  # A log file does not want two lines a second.
    return tqdm(
        items,
        description,
        unit=unit,
        delay=2,
        smoothing=0.05,
        mininterval=interval,
        maxinterval=2 * interval,
        disable=not comm.is_main_process(),
        **options,
    )


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item], description: str) -> Iterator[Result]:
    pool = ThreadPoolExecutor(torch.get_num_threads())
    try:
        yield from progress(pool.map(work, items), description, total=len(items))
    finally:
        pool.shutdown(cancel_futures=True)
