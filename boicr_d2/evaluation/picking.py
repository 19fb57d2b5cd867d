"""Which images are most worth a person's corrections."""

import numpy as np

from .metrics import Detections


def describe_image(found: Detections, tags: list[int], threshold: float, size: tuple[int, int]) -> list[float]:
    """Its doubt, from 0 to 1; then how many objects it seems to hold, how large and how wide, as logarithms."""
    found = found.select(np.isin(found.classes, tags) & (found.scores > threshold / 2))
    if not len(found.scores):
        return [float(bool(tags)), 0, 0, 0]
    sides = np.log((found.boxes[:, 2:] - found.boxes[:, :2]).clip(1) / max(size)).mean(0)
    doubt = np.mean(found.scores < 1.5 * threshold)
    return [float(doubt), float(np.log(len(found.scores))), float(sides.mean()), float(sides[0] - sides[1])]


def pick(tags: list[list[int]], descriptions: np.ndarray, count: int) -> list[int]:
    """In turn for the class with the fewest images so far: a doubtful one, unlike those that it has.

    `descriptions` are `describe_image`'s. Images with more objects teach more.
    """
    doubt, looks = descriptions[:, 0], descriptions[:, 1:]
    worth = (1 + doubt) * (1 + looks[:, 0])
    holders: dict[int, set[int]] = {}
    for image, own in enumerate(tags):
        for tag in own:
            holders.setdefault(tag, set()).add(image)
    chosen: list[int] = []
    while len(chosen) < count and (unspent := [tag for tag, on in holders.items() if on.difference(chosen)]):
        images = holders[min(unspent, key=lambda tag: (len(holders[tag].intersection(chosen)), len(holders[tag])))]
        free, taken = sorted(images.difference(chosen)), sorted(images.intersection(chosen))
        novelty = np.linalg.norm(looks[free, None] - looks[taken], axis=2).min(1, initial=1)
        chosen.append(free[int((worth[free] * novelty).argmax())])
    return sorted(chosen)
