"""Arrays computed from images, kept on disk under the image's content and the settings that made them."""

import os
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from detectron2.utils import comm

from ..utils.digests import content_digest, digest
from ..utils.files import PARTIAL, replacing

type Arrays = dict[str, np.ndarray]
Kind = Literal["features", "proposals", "selective-search"]
_READER_VERSION = 2  # Raise it when an image's pixels come to be read otherwise.


def cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "weak-d2")
    return Path(os.environ.get("WEAK_D2_CACHE") or default)


def list_entries() -> dict[Path, list[Path]]:
    """The files of each cache. The root may be a folder of the user's, so both names must be as ours are."""
    folders = [*cache_root().glob(f"{kind}-{'[0-9a-f]' * 16}") for kind in get_args(Kind)]
    name = re.compile(rf"[0-9a-f]{{32}}\.npz|{PARTIAL.pattern}")
    entries = {
        folder: [file for file in folder.iterdir() if name.fullmatch(file.name) and file.is_file()]
        for folder in sorted(folders)
        if folder.is_dir() and not folder.is_symlink()
    }
    return {folder: files for folder, files in entries.items() if files}


class ImageCache:
    """Entries appear whole or not at all, so processes may share a cache and be killed at any time."""

    def __init__(self, kind: Kind, settings: Any) -> None:
        self.folder = cache_root() / f"{kind}-{digest([_READER_VERSION, settings])}"

    def _entry(self, image_file: str, view: Any = None) -> Path:
        name = content_digest(image_file)
        return self.folder / f"{name if view is None else name[:16] + digest(view)}.npz"

    def has(self, image_file: str, view: Any = None) -> bool:
        return self._entry(image_file, view).exists()

    def missing(self, image_files: list[str]) -> list[str]:
        """This process's share of the files that have no entry."""
        return [file for file in image_files[comm.get_rank() :: comm.get_world_size()] if not self.has(file)]

    def get(self, image_file: str, compute: Callable[[], Arrays], view: Any = None) -> Arrays:
        """`view` tells apart several entries of one image."""
        entry = self._entry(image_file, view)
        try:
            with entry.open("rb") as file, np.load(file) as stored:
                return dict(stored)
        except OSError, ValueError, EOFError, zipfile.BadZipFile:  # Absent, or damaged: zip has checksums.
            pass
        arrays: dict[str, Any] = compute()
        with replacing(entry, durable=False) as temporary, temporary.open("wb") as target:
            np.savez(target, **arrays)
        return arrays
