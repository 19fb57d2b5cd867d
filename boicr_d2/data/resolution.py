"""The size at which the student sees its images."""

from collections import defaultdict

import numpy as np

from weak_d2.data.dataset import Record

from .given_boxes import is_boxed

SIDES = (224, 336, 448, 560, 784, 1120, 1568, 2240)  # Few, so that more boxes seldom void the cache.
USUAL_SIDE = 560
SMALLEST_OBJECT = 26  # Pixels: about two patches.
MOST_ENLARGEMENT = 1.75


def choose_long_side(records: list[Record]) -> int:
    """The usual one; less for small images, and more where the typical object of a class would be too small.

    Only a person's boxes tell. A teacher's are large because it cannot find small things.
    """
    shares = defaultdict[str, list[float]](list)
    for record in filter(is_boxed, records):
        for (x0, y0, x1, y1), label, confidence, _ in record["given_boxes"]:
            shares[label] += [np.sqrt((x1 - x0) * (y1 - y0)) / max(record["width"], record["height"])] * bool(
                confidence
            )
    if not (typical := [np.median(each) for each in shares.values() if each]):
        return USUAL_SIDE
    native = np.median([max(record["width"], record["height"]) for record in records])
    allowed = [side for side in SIDES if side <= MOST_ENLARGEMENT * native] or [SIDES[0]]
    enough = (side for side in allowed if side >= USUAL_SIDE and side * min(typical) >= SMALLEST_OBJECT)
    return next(enough, allowed[-1])
