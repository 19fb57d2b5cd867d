"""What a format's reader returns: images with the names of their tags, as the files give them."""

import cmath
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ..utils.errors import UserError
from .folder import Folder
from .words import is_structural, split_named_by


class NotAnnotations(UserError):
    """The file is about something else. In a folder, it is passed over."""


@dataclass
class Box:
    label: str
    corners: tuple[float, ...]  # x0, y0, x1, y1, from 0; pixels, or shares of the image if `relative`
    difficult: bool = False
    relative: bool = False

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, self.corners)):
            raise ValueError(f"a box of {self.label} is not finite")

    @classmethod
    def around(cls, label: str, points: Iterable[Sequence[float]], relative: bool = False) -> Self:
        xs, ys = zip(*((float(x), float(y)) for x, y in points), strict=True)
        return cls(label, (min(xs), min(ys), max(xs), max(ys)), relative=relative)


def turned_corners(corners: Sequence[float], degrees: float, pivot: Sequence[float]) -> list[tuple[float, float]]:
    """The four corners of a box that is turned clockwise."""
    centre, turn = complex(*pivot), cmath.rect(1, math.radians(degrees))
    points = (centre + (complex(x, y) - centre) * turn for x in corners[::2] for y in corners[1::2])
    return [(point.real, point.imag) for point in points]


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

    def add(self, found: str | Box) -> None:
        """A tag, or a box with its tag. A box without area, such as a point's, gives only the tag."""
        self.tags.append(found.label if isinstance(found, Box) else found)
        if isinstance(found, Box) and found.corners[0] < found.corners[2] and found.corners[1] < found.corners[3]:
            self.boxes.append(found)


@dataclass
class Listing:
    format: str
    samples: list[Sample]
    classes: list[str] = field(default_factory=list)  # In the order that the files declare, if they do.
    metadata: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    source: Path | None = None  # The one file that it comes from.
    is_guess: bool = False  # Whether nothing but their look says that these are tags.
    refusal: str = ""  # Why it cannot be used. It still says which images the files are about.

    @property
    def splits(self) -> set[str]:
        return {*sample.splits for sample in self.samples}


def split_by_folders(samples: list[Sample], folder: Folder) -> None:
    """Give the samples the splits that their folders are named after, if all lie in one: "train" may be a class."""
    names = (filter(is_structural, folder.parts_of(sample.path)[:-1]) for sample in samples)
    splits = [set(filter(None, map(split_named_by, each))) for each in names]
    if all(splits):
        for sample, each in zip(samples, splits, strict=True):
            sample.splits = each
