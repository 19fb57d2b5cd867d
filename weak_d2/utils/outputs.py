"""A command replaces or deletes only what it can prove that it wrote. The proof is a ledger of digests."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .digests import file_digest
from .errors import UserError, some_of
from .files import replacing, write_text

NOT_DATA = ".weak-d2-output"  # Keeps a model's pictures and boxes from being read as part of the data round them.


def refuse_links(*paths: Path) -> None:
    """For files that are opened in place, where a link would lead the writing elsewhere."""
    if links := [path for path in paths if path.is_symlink()]:
        raise UserError(
            f"{some_of(links)}: a link stands where weak-d2 would write. Remove it, or choose another folder."
        )


def is_unused(folder: Path, *ignored: str) -> bool:
    """Whether `folder` is absent, or holds nothing but hidden files and those `ignored`."""
    if not folder.is_dir():
        return not os.path.lexists(folder)
    return all(file.name.startswith(".") or file.name in ignored for file in folder.iterdir())


def mark_as_not_data(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if not os.path.lexists(folder / NOT_DATA):
        (folder / NOT_DATA).touch()


class OutputFolder:
    """One verb's files, by relative name. Another verb's are not its own, nor is one that someone has changed."""

    def __init__(self, path: str | Path, verb: str = "train") -> None:
        self.path, self._digests = Path(path), defaultdict[str, set[str]](set)
        self.ledger, self.unfinished = (self.path / f".weak-d2-{verb}-{part}" for part in ("files", "unfinished"))
        if os.path.lexists(self.path) and not self.path.is_dir():
            raise UserError(f"{self.path} is not a folder. Choose another place for the output.")
        refuse_links(self.ledger)
        for line in self.ledger.read_bytes().splitlines() if self.ledger.exists() else ():
            with suppress(ValueError):  # Cut short by a kill.
                name, digest = json.loads(line)
                self._digests[name].add(digest)

    def owns(self, name: str) -> bool:
        file = self.path / name
        return (
            name in self._digests
            and file.is_file()
            and not file.is_symlink()
            and file_digest(file) in self._digests[name]
        )

    def owns_everything(self) -> bool:
        """Hidden files and empty folders aside."""
        names = (file.relative_to(self.path) for file in self.path.rglob("*") if file.is_symlink() or not file.is_dir())
        return all(self.owns(name.as_posix()) for name in names if not any(part[0] == "." for part in name.parts))

    def may_write(self, name: str) -> bool:
        return not os.path.lexists(self.path / name) or self.owns(name)

    def require_writable(self, names: Iterable[str]) -> None:
        if taken := [self.path / name for name in names if not self.may_write(name)]:
            raise UserError(
                f"{some_of(taken, 3)}: weak-d2 cannot tell that it wrote this, so it will not replace it. "
                "Move it away, or choose another folder."
            )

    def record(self, name: str, content: Path) -> None:
        """Vouch for a file of this name that has the content of `content`."""
        self._digests[name].add(digest := file_digest(content))
        with self.ledger.open("a") as ledger:
            ledger.write(f"\n{json.dumps([name, digest])}")

    @contextmanager
    def replacing(self, name: str, durable: bool = True) -> Iterator[Path]:
        with replacing(self.path / name, durable) as temporary:
            yield temporary
            self.require_writable([name])
            self.record(name, temporary)

    def write_text(self, name: str, pieces: str | Iterable[str], durable: bool = True) -> None:
        with self.replacing(name, durable) as temporary:
            write_text(temporary, pieces)

    def remove_own_files(self, subfolder: str, but: Iterable[str] = ()) -> None:
        for name in sorted({name for name in self._digests if Path(name).is_relative_to(subfolder)}.difference(but)):
            if ".." not in Path(name).parts and self.owns(name):
                (self.path / name).unlink()
                with suppress(OSError):  # The folders that this leaves empty go too.
                    for folder in Path(name).parents[:-1]:
                        (self.path / folder).rmdir()
