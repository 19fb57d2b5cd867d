from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

MAX_FILE_BYTES = 8 * 2**30


class UserError(Exception):
    """A mistake that the user can mend. The commands print its message, without a traceback, and exit with 2."""


class Interrupted(BaseException):
    """Training stopped on a signal, after saving."""

    def __init__(self, signal_number: int) -> None:
        super().__init__("Stopped after saving a checkpoint. Add --resume to the same command to go on.")
        self.signal_number = signal_number


def some_of(items: Iterable[object], limit: int = 5) -> str:
    """The first few `items`, and how many more there are."""
    names = [str(item) for item in items]
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def require_extra(module: str, extra: str, purpose: str) -> None:
    if not find_spec(module):
        raise UserError(f"{purpose} needs weak-d2's extra `{extra}`. Run `pip install {module}`.")


@contextmanager
def reading(path: Path, kind: str, max_bytes: int = MAX_FILE_BYTES) -> Iterator[None]:
    """Blame `path` for whatever goes wrong inside: parsers raise every sort of error, and name no file."""
    try:
        if path.stat().st_size > max_bytes:
            raise UserError(f"{path}: larger than the limit of {max_bytes // 2**20:,} MiB for {kind}.")
        yield
    except UserError, MemoryError:
        raise
    except FileNotFoundError as error:
        raise UserError(f"{error.filename or path}: no such file.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: not UTF-8 text. Save it as UTF-8 (in a spreadsheet, as 'CSV UTF-8').") from error
    except Exception as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())[:300]
        raise UserError(f"{path}: cannot be read as {kind} ({reason or type(error).__name__}).") from error
