"""Arrays computed from images, kept on disk under the image's content and the settings that made them."""

import hashlib
import json
import os
import zipfile
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.utils import comm

from .errors import reading
from .files import replacing

Arrays = dict[str, np.ndarray]


def cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "weak-d2")
    return Path(os.environ.get("WEAK_D2_CACHE") or default)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@lru_cache(maxsize=2**18)
def _content_digest(path: str, *stamp: int) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def content_digest(path: str) -> str:
    """A digest of the file's bytes. It is read once per process, and again when it changes."""
    with reading(Path(path), "an image"):
        status = os.stat(path)
        return _content_digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class ImageCache:
    """Entries appear whole or not at all, so processes may share a cache and be killed at any time."""

    def __init__(self, kind: str, settings: Any) -> None:
        self.folder = cache_root() / f"{kind}-{digest(settings)}"

    def _entry(self, image_file: str) -> Path:
        return self.folder / f"{content_digest(image_file)}.npz"

    def __contains__(self, image_file: str) -> bool:
        return self._entry(image_file).exists()

    def missing(self, image_files: list[str]) -> list[str]:
        """This process's share of the files that have no entry."""
        return [file for file in image_files[comm.get_rank() :: comm.get_world_size()] if file not in self]

    def get(self, image_file: str, compute: Callable[[], Arrays]) -> Arrays:
        entry = self._entry(image_file)
        try:
            with entry.open("rb") as file, np.load(file) as stored:
                return dict(stored)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):  # Absent, or damaged: zip has checksums.
            arrays: dict[str, Any] = compute()
            with replacing(entry, durable=False) as temporary, temporary.open("wb") as target:
                np.savez(target, **arrays)
            return arrays
