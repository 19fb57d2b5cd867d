"""One look through a folder, which all readers share."""

import os
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from ..utils.outputs import NOT_DATA
from .images import IMAGE_SUFFIXES, UNREAD_MEDIA
from .words import clean, is_structural, split_named_by

type Ending = tuple[str, ...]


def is_stray(name: str) -> bool:
    """Whether a file or folder was left by the system, and is no part of the data."""
    return name.startswith((".", "~$")) or name in ("__MACOSX", "@eaDir", "__pycache__")


def backwards(parts: tuple[str, ...]) -> Ending:
    return tuple(clean(part).casefold() for part in reversed(parts))


def twin_key(file: Path) -> Ending:
    """The same for an image and its own annotation file: `images/val/a/1.jpg`, `labels/valid/a/1.txt`."""
    folders = (
        split_named_by(name) if is_structural(name) else name for name in Path(os.path.abspath(file)).parent.parts
    )
    return backwards((*filter(None, folders), file.stem))


class Folder:
    """Its lists are sorted, and leave out hidden files and our own outputs. Nothing is read until it is needed."""

    def __init__(self, root: Path, only: list[Path] | None = None) -> None:
        """`only` limits it to some of the subfolders."""
        self.root, self._tops = root, [root] if only is None else only

    @cached_property
    def _contents(self) -> tuple[list[Path], list[Path], list[Path]]:
        files, folders, unreadable, visited = [], [], [], set()
        for top in self._tops:
            for parent, below, names in os.walk(
                top, onerror=lambda e: unreadable.append(Path(e.filename)), followlinks=True
            ):
                visited.add(os.path.realpath(parent))
                inside = (Path(parent, name) for name in below if not is_stray(name))
                new = [
                    each
                    for each in inside
                    if not os.path.exists(each / NOT_DATA) and os.path.realpath(each) not in visited
                ]
                below[:] = [each.name for each in new]
                folders += new
                files += [Path(parent, name) for name in names if not is_stray(name)]
        broken_links = [file for file in files if not file.suffix and not file.exists()]
        return sorted(files), sorted(folders), sorted(unreadable + broken_links)

    def files(self, *suffixes: str) -> list[Path]:
        return [file for file in self._contents[0] if file.name.lower().endswith(suffixes)]

    @property
    def subfolders(self) -> list[Path]:
        return self._contents[1]

    @property
    def unreadable(self) -> list[Path]:
        """Folders that cannot be listed, and links to folders that are gone."""
        return self._contents[2]

    @cached_property
    def images(self) -> list[Path]:
        return self.files(*IMAGE_SUFFIXES)

    @cached_property
    def other_media(self) -> list[Path]:
        """Videos, raw photos and the like, but not those that a camera saved beside an image of the same name."""
        stems = {image.with_suffix("") for image in self.images}
        return [file for file in self.files(*UNREAD_MEDIA) if file.with_suffix("") not in stems]

    @cached_property
    def images_by_ending(self) -> dict[Ending, list[Path]]:
        """Each image under every ending of its absolute path, backwards, with and without its extension."""
        index = defaultdict(list)
        for image in self.images:
            folders = backwards(Path(os.path.abspath(image)).parent.parts)
            for name in set(backwards((image.name, image.stem))):
                for length in range(len(folders) + 1):
                    index[name, *folders[:length]].append(image)
        return dict(index)

    @cached_property
    def images_by_twin_key(self) -> dict[Ending, list[Path]]:
        index = defaultdict(list)
        for image in self.images:
            index[twin_key(image)].append(image)
        return dict(index)

    def parts_of(self, file: Path) -> tuple[str, ...]:
        return Path(os.path.relpath(file, self.root)).parts

    def has_twin(self, file: Path) -> bool:
        """Whether `file` is named after one of the images, as a file about that image is."""
        return twin_key(file) in self.images_by_twin_key
