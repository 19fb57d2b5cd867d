"""What a format's reader returns: images with the names of their tags, as the files give them."""

import math
import os
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from ..errors import UserError, reading, some_of
from ..images import find_images

MAX_ANNOTATION_BYTES = 2**31
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass
class Box:
    label: str
    corners: tuple[float, ...]  # x0, y0, x1, y1, from 0; pixels, or shares of the image if `relative`
    difficult: bool = False
    relative: bool = False

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, self.corners)):
            raise ValueError(f"a box of {self.label} is not finite")


@dataclass
class Sample:
    path: Path
    id: str | int
    tags: list[str] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)
    splits: set[str] = field(default_factory=set)
    size: tuple[int, int] | None = None  # The width and height that the annotation claims.
    origin: str = ""  # The file or line that lists it.
    problem: str = ""
    extra: dict[str, Any] = field(default_factory=dict)  # More keys for its record.


@dataclass
class Listing:
    format: str
    samples: list[Sample]
    classes: list[str] = field(default_factory=list)  # In the order that the files declare, if they do.
    metadata: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def splits(self) -> set[str]:
        return set().union(*(sample.splits for sample in self.samples))


def clean(text: str) -> str:
    """Without stray spaces, and with accents in one encoding: macOS and spreadsheets differ."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def read_lines(path: Path) -> list[str]:
    with reading(path, "text", MAX_ANNOTATION_BYTES):
        return [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]


def split_named_by(text: str) -> str | None:
    """The split in a name such as instances_val2017.json."""
    return next((SPLIT_NAMES[word] for word in re.findall("[a-z]+", text.lower()) if word in SPLIT_NAMES), None)


def split_by_folders(samples: list[Sample], root: Path) -> None:
    """Give the samples the splits that their folders are named after, if all lie in one: "train" may be a class."""
    folders = (Path(os.path.relpath(sample.path, root)).parts[:-1] for sample in samples)
    splits = [{SPLIT_NAMES[name.lower()] for name in names if name.lower() in SPLIT_NAMES} for names in folders]
    if all(splits):
        for sample, each in zip(samples, splits, strict=True):
            sample.splits = each


def _backwards(parts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(clean(part).casefold() for part in reversed(parts))


class ImageFinder:
    """Finds the image that an annotation means, though it may leave out folders or the extension."""

    def __init__(self, root: Path, split: str | None = None) -> None:
        self.root, self.split = root, split

    @cached_property
    def images(self) -> list[Path]:
        return find_images(self.root)

    @cached_property
    def _by_ending(self) -> dict[tuple[str, ...], list[Path]]:
        """Each image under every ending of its path, backwards. The whole path is closed by an empty name."""
        index = defaultdict(list)
        for image in self.images:
            folders = image.relative_to(self.root).parent.parts
            for name in {image.name, image.stem}:
                path = _backwards(("", *folders, name))
                for length in range(len(path)):
                    index[path[: length + 1]].append(image)
        return index

    def find(self, name: str) -> Path:
        written = PurePosixPath(name.replace("\\", "/"))
        if os.path.isfile(self.root / written):
            return Path(os.path.normpath(self.root / written))
        wanted = _backwards(written.parts)

        def shared_folders(image: Path) -> int:
            return len(os.path.commonprefix([_backwards(image.parent.parts), wanted[1:]]))

        # Either path must end in the other. A namesake in another folder is another image.
        endings = [wanted, *((*wanted[:length], "") for length in range(1, len(wanted)))]
        matches = [image for ending in endings for image in self._by_ending.get(ending, [])]
        best = max(map(shared_folders, matches), default=0)
        matches = [image for image in matches if shared_folders(image) == best]
        if len(matches) > 1 and self.split:
            matches = [
                each for each in matches if split_named_by(str(each.parent.relative_to(self.root))) == self.split
            ] or matches
        if len(matches) > 1:
            raise UserError(f"{name} could be any of {some_of(matches, 3)}. Give its folder too.")
        if not matches:
            raise UserError(f"the image {name} is not in {self.root}.")
        return matches[0]

    def sample(self, name: str, id: str | int, origin: str) -> Sample:
        """A sample for the image `name`, which carries the problem if there is no such image."""
        try:
            return Sample(self.find(name), id, origin=origin)
        except UserError as error:
            return Sample(self.root / name, id, origin=origin, problem=f"{origin}: {error}")
