import hashlib
import json
import os
from functools import lru_cache
from pathlib import Path
from typing import Any

from .errors import reading


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


@lru_cache(maxsize=2**18)
def _digest_of_version(path: str, *version: int) -> str:
    return file_digest(path)


def content_digest(path: str | Path) -> str:
    """`file_digest`, read once per process, and again when the file changes."""
    with reading(Path(path), "a file"):
        status = os.stat(path)
        return _digest_of_version(os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def image_key(file: str | Path) -> str:
    """Short enough for a model file to list every image that it learnt from."""
    return content_digest(file)[:12]
