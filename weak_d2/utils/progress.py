import sys
from collections.abc import Iterable
from typing import Any

from detectron2.utils import comm
from tqdm import tqdm


def progress(items: Iterable[Any] | None, description: str, unit: str = "image", **options: Any) -> tqdm:
    """A bar with the time left. It is silent without a description."""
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
