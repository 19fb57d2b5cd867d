"""Where messages go, and how a command ends."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import Interrupted, UserError

_OURS = ("weak_d2", "boicr_d2", "fdl_d2")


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
def logging_to_file(path: Path) -> Iterator[None]:
    handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    loggers = [logging.getLogger(name) for name in (*_OURS, "detectron2")]
    for logger in loggers:
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
        handler.close()


def exit_status(command: Callable[[], int | None]) -> int:
    """Run `command`, and turn what the user can mend into a message instead of a traceback."""
    try:
        return command() or 0
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        return 130
