"""Writing files so that nothing is lost, and naming them so that nothing escapes its folder."""

import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import UserError

PARTIAL_SUFFIX = ".partial"
OUTPUT_MARK = ".weak-d2-output"
_to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """A temporary file that takes the place of `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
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
def saving(path: Path) -> Iterator[Path]:
    """`replacing`, for weights. Their writers report a full disk with errors of their own."""
    try:
        with replacing(path) as temporary:
            yield temporary
    except Exception as error:
        raise UserError(
            f"{path} could not be written; is the disk full? Checkpoints are intact, for --resume."
        ) from error


def write_text(path: Path, text: str, durable: bool = True) -> None:
    with replacing(path, durable) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: Any) -> None:
    write_text(path, _to_json(value) + "\n")


def write_json_list(path: Path, entries: Iterable[Any]) -> int:
    """An entry to a line, without holding them. Those that came before an error or Ctrl-C are kept. Returns a count."""
    count, stop = 0, None
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.write("[")
        try:
            for entry in entries:
                line = f"{',' if count else ''}\n{_to_json(entry)}"
                count += 1
                file.write(line)
        except BaseException as error:
            stop = error
        file.write("\n]\n")
    if stop:
        raise stop
    return count


def mark_as_output(folder: Path) -> None:
    """So that a model's pictures and boxes are never read back as part of the data that lies around them."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / OUTPUT_MARK).touch()


def is_unused(folder: Path, *ignored: str) -> bool:
    """Whether `folder` is absent, or holds nothing but hidden files and those `ignored`."""
    return not folder.exists() or all(file.name.startswith(".") or file.name in ignored for file in folder.iterdir())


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
