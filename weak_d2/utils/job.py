"""Work on many images that goes on where it stopped."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from detectron2.utils import comm
from filelock import FileLock, Timeout

from .digests import digest
from .errors import UserError, reading
from .files import read_json, replacing, to_json, write_text
from .outputs import OutputFolder, refuse_links


@contextmanager
def locked(lock_file: Path) -> Iterator[None]:
    refuse_links(lock_file)
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_file)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UserError(f"{lock_file.parent}: another process is working here.") from None
    try:
        yield
    finally:
        lock.release()


class Job:
    """Each image's result waits in a hidden folder, so that the output changes only once all are there."""

    def __init__(self, folder: Path, settings: Any) -> None:
        self.folder, self.settings = folder, digest(settings)

    def place(self, image: Path, suffix: str) -> Path:
        """Where something made from this version of `image` waits."""
        with reading(image, "an image"):
            status = image.stat()
        key = self.settings, str(image), os.path.abspath(image), status.st_size, status.st_mtime_ns
        return self.folder / f"{digest(key)}{suffix}"

    def stored(self, image: Path, part: str = "") -> Any:
        return read_json(self.place(image, f"{part}.json"))

    def result(self, image: Path, compute: Callable[[], Any], part: str = "") -> Any:
        """What `compute` returns, as JSON holds it; from an earlier attempt if there was one."""
        file = self.place(image, f"{part}.json")
        if not file.exists() or not file.stat().st_size:  # A power cut leaves empty files.
            result = compute()
            with replacing(file, durable=False) as temporary:
                write_text(temporary, to_json(result))
        return read_json(file)


@contextmanager
def resumable(output: OutputFolder, settings: Any) -> Iterator[Job]:
    """`settings` is all that the results depend on, besides the images. The main process owns the folder."""
    folder = output.unfinished
    if not comm.is_main_process():
        yield Job(folder, settings)
        return
    refuse_links(folder)
    with locked(folder / "lock"):
        yield Job(folder, settings)
    shutil.rmtree(folder)
