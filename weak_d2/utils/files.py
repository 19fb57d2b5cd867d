"""Reading text within a limit, writing files whole, and naming them so that nothing escapes its folder."""

import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import UserError, reading

MAX_TEXT_BYTES = 2**31
PARTIAL = re.compile(r"\.[0-9a-f]{32}\.partial")  # The name of a file that is being written.
to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


def read_text(path: Path, kind: str = "text", max_bytes: int = MAX_TEXT_BYTES) -> str:
    with reading(path, kind, max_bytes):
        return path.read_text("utf-8-sig")


def read_lines(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> list[str]:
    return [line.strip() for line in read_text(path, max_bytes=max_bytes).splitlines() if line.strip()]


def read_json(path: Path) -> Any:
    with reading(path, "JSON", MAX_TEXT_BYTES):
        return json.loads(path.read_bytes())


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """A temporary file that takes the place of `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        temporary.touch()
        mode = temporary.stat().st_mode
        yield temporary
        temporary.chmod(mode)  # safetensors makes its files private.
        if durable:
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def saving_weights(path: Path) -> Iterator[None]:
    """The writers of weights report a full disk with errors of their own."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"{path} could not be written; is the disk full? Checkpoints are intact, for --resume."
        ) from error


def write_text(path: Path, pieces: str | Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines([pieces] if isinstance(pieces, str) else pieces)


def json_list(entries: Iterable[Any]) -> Iterator[str]:
    """The pieces of a JSON list with an entry to a line, so that it need not be held in memory."""
    yield "["
    for index, entry in enumerate(entries):
        yield f"{',' if index else ''}\n{to_json(entry)}"
    yield "\n]\n"


def safe_names(texts: Iterable[str]) -> list[str]:
    """A distinct file name for each text, valid on every system and as like the text as can be."""
    names, taken = [], set()
    for text in texts:
        stem = re.sub(r'[\x00-\x1f/\\:*?"<>|]|^[. ]|[. ]$', "_", text).encode(errors="replace")[-200:]
        name = base = stem.decode(errors="ignore") or "_"
        copy = 1
        while name.casefold() in taken:
            copy += 1
            name = f"{base}-{copy}"
        taken.add(name.casefold())
        names.append(name)
    return names


def flat_stems(paths: list[Path]) -> list[str]:
    """Distinct stems for files that are to share one folder: `a/x.jpg` and `b/x.jpg` become `a_x` and `b_x`."""
    if not paths:
        return []
    root = os.path.commonpath([os.path.abspath(path.parent) for path in paths])
    return safe_names(os.path.relpath(path.with_suffix(""), root) for path in paths)
