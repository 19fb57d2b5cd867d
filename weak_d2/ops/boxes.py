from collections.abc import Iterable

import numpy as np


def paired_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The IoU of x0, y0, x1, y1 boxes along the last axis, in float64. The other axes broadcast."""
    first, second = np.asarray(first, float), np.asarray(second, float)
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2])
    shared = sides.clip(0).prod(-1)
    areas = (first[..., 2:] - first[..., :2]).prod(-1) + (second[..., 2:] - second[..., :2]).prod(-1)
    return shared / np.maximum(areas - shared, 1e-12)


def rounded(box: Iterable[float]) -> list[float]:
    return [round(float(coordinate), 1) for coordinate in box]
