"""Cropping, pasting and mirroring a map together with its boxes. It may hold pixels or features."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

MIN_VISIBLE = 0.4  # Of an object that a crop cuts. Less of it is not taught either way.
MAX_COVERED = 0.25  # Of an object that another is pasted over.


def _area(corners: np.ndarray) -> np.ndarray:
    return (corners[:, 2:] - corners[:, :2]).clip(0).prod(1)


class Objects(NamedTuple):
    corners: np.ndarray  # (N, 4)
    classes: np.ndarray
    confidences: np.ndarray
    teach_extents: np.ndarray

    def moved(self, by: np.ndarray | tuple[float, float] = (0, 0), scale: np.ndarray | float = 1) -> Objects:
        """Both are for x and y."""
        return self._replace(corners=((self.corners.reshape(-1, 2, 2) + by) * scale).reshape(-1, 4))

    def mirrored(self, axis: int, length: float) -> Objects:
        """`axis` is the map's: 0 turns it upside down."""
        corners = self.corners.copy()
        corners[:, 1 - axis :: 2] = length - self.corners[:, 1 - axis :: 2][:, ::-1]
        return self._replace(corners=corners)

    def shares_inside(self, window: np.ndarray) -> np.ndarray:
        return _area(self._clipped(window)) / _area(self.corners)

    def _clipped(self, window: np.ndarray) -> np.ndarray:
        return self.corners.clip(np.tile(window[:2], 2), np.tile(window[2:], 2))

    def seen_in(self, window: np.ndarray) -> Objects:
        """Those that show in an x0, y0, x1, y1 window, measured from its corner."""
        shares = self.shares_inside(window)
        columns = self._clipped(window), self.classes, self.confidences * (shares >= MIN_VISIBLE), self.teach_extents
        return Objects(*(each[shares > 0] for each in columns)).moved(-window[:2])

    def joined(self, others: Objects) -> Objects:
        return Objects(*map(np.concatenate, zip(self, others, strict=True)))


def place_window(
    sides: np.ndarray, within: np.ndarray, focus: np.ndarray | None, random: np.random.RandomState
) -> np.ndarray:
    """Its corner, as x and y: anywhere, or so that the `focus` box's centre is well inside."""
    if focus is None:
        return random.rand(2) * (within - sides)
    return ((focus[:2] + focus[2:]) / 2 - sides * random.uniform(0.15, 0.85, 2)).clip(0, within - sides)


class Scene(NamedTuple):
    maps: Tensor  # (H, W, D)
    objects: Objects  # In cells of the maps.

    @property
    def sides(self) -> np.ndarray:
        return np.array(self.maps.shape[1::-1])

    def cut(self, window: np.ndarray) -> Scene:
        x0, y0, x1, y1 = window
        return Scene(self.maps[y0:y1, x0:x1].clone(), self.objects.seen_in(window))

    def cut_round(self, index: int) -> Scene:
        corners = self.objects.corners[index]
        return self.cut(np.r_[np.floor(corners[:2]), np.ceil(corners[2:]).clip(max=self.sides)].astype(int))

    def cropped(self, side: int, focus: int | None, random: np.random.RandomState) -> Scene:
        """To `side` cells, or more if an object needs them."""
        corners = self.objects.corners
        sides = self.sides.clip(max=max(side, int(1.3 * (corners[:, 2:] - corners[:, :2]).max(initial=0))))
        corner = place_window(sides, self.sides, None if focus is None else corners[focus], random).round().astype(int)
        return self.cut(np.r_[corner, corner + sides])

    def with_pasted(self, other: Scene, random: np.random.RandomState) -> Scene:
        """At a random place, unless it would hide something there."""
        if (other.sides > self.sides).any():
            return self
        corner = random.randint(self.sides - other.sides + 1)
        x0, y0, x1, y1 = window = np.r_[corner, corner + other.sides]
        if (self.objects.shares_inside(window) > MAX_COVERED).any():
            return self
        maps = self.maps.clone()
        maps[y0:y1, x0:x1] = other.maps
        return Scene(maps, self.objects.joined(other.objects.moved(corner)))

    def mirrored(self, axis: int) -> Scene:
        return Scene(torch.flip(self.maps, [axis]), self.objects.mirrored(axis, self.maps.shape[axis]))
