"""Where messages go, and how a command ends."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import Interrupted, UserError

_OURS = ("weak_d2", "boicr_d2", "fdl_d2")
_NO_MEMORY = ("can't allocate memory", "out of memory", "not enough memory", "bad_alloc")
_MEMORY_ADVICE = (
    "Out of memory. In training, lower SOLVER.IMS_PER_PASS or MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE. Otherwise set "
    "WEAK.IMAGE_PER_THREAD False, or lower INPUT.MAX_SIZE_TEST, TEST.AUG.MIN_SIZES or FDL.CROP."
)


def log_to_terminal(enabled: bool = True) -> None:
    """Our messages go to standard error, which leaves standard output to results."""
    for name in _OURS:
        logger = logging.getLogger(name)
        logger.setLevel(logging.INFO)
        logger.handlers = [logging.StreamHandler() if enabled else logging.NullHandler()]
    # Detectron2 logs a traceback for every exception that leaves the training loop.
    logging.getLogger("detectron2").handlers = [logging.NullHandler()]
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)


@contextmanager
def quiet(*modules: str) -> Iterator[None]:
    """Drop the notes of these modules, where they would repeat themselves."""
    loggers = [logging.getLogger(name) for name in modules]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


@contextmanager
def logging_to_file(path: Path) -> Iterator[None]:
    handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    handler.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], UserError)))
    loggers = [logging.getLogger(name) for name in (*_OURS, "detectron2")]
    for logger in loggers:
        logger.addHandler(handler)
    try:
        yield
    except (UserError, Interrupted) as stop:
        handler.handle(logging.makeLogRecord({"msg": str(stop)}))
        raise
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
        handler.close()


@contextmanager
def _without_idle_warnings() -> Iterator[None]:
    """Those that a command's user can do nothing about, for the length of the command."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r".*torch\.jit")  # Detectron2 and fvcore use it on import.
        warnings.filterwarnings("ignore", ".*decompression bomb")  # We have a limit of our own.
        yield


def exit_status(command: Callable[[], int | None]) -> int:
    """Run `command`, and turn what the user can mend into a message instead of a traceback."""
    try:
        with _without_idle_warnings():
            return command() or 0
    except (UserError, OSError) as error:
        message = str(error)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(words in str(error) for words in _NO_MEMORY):
            raise
        message = _MEMORY_ADVICE
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        return 130
    print(f"error: {message}", file=sys.stderr)
    return 2
