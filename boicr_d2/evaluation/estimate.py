"""What can honestly be said of a detector's boxes when there are few true ones, or none."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from weak_d2.data.dataset import Record
from weak_d2.evaluation.scores import mean_of_known
from weak_d2.utils.errors import some_of

from .metrics import Matches, average_precision

RESAMPLES, FEWEST_TO_TRUST = 300, 10
NEARLY_ALL = 0.9


def _with_odds_times(percent: float, times: float) -> float:
    return 100 * times * percent / (100 + (times - 1) * percent)


class Estimate(NamedTuple):
    """mAP with its 95% interval, from detections on images that their models did not learn from."""

    images: int
    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, matches: Matches, images: int) -> Estimate:
        """The interval is that of a bootstrap over the images."""
        rows, hits = matches.judge()
        found, truths = matches.ranked.select(rows), matches.truths
        each_class = [
            (
                hits[found.classes == c],
                found.images[found.classes == c],
                truths.images[(truths.classes == c) & ~truths.difficult],
            )
            for c in np.unique(truths.classes)
        ]

        def mean_ap(copies: np.ndarray) -> float:
            aps = [
                average_precision(own.repeat(copies[on]), copies[wanted].sum(), False) for own, on, wanted in each_class
            ]
            return mean_of_known(aps) or 0.0

        draws = np.random.default_rng(0).multinomial(images, np.full(images, 1 / images), RESAMPLES)
        low, high = np.percentile([*map(mean_ap, draws)], [2.5, 97.5]).tolist()
        return cls(images, mean_ap(np.ones(images, int)), low, high)

    def for_more(self, images: float, steps: float) -> Estimate:
        """For a model with these multiples of the images and steps.

        The odds of a hit are taken to grow with the images, and at best also with the root of the steps.
        """
        return self._replace(
            mean=_with_odds_times(self.mean, images), high=_with_odds_times(self.high, images * steps**0.5)
        )

    def __str__(self) -> str:
        doubt = " On so few, even the interval is unsure." * (self.images < FEWEST_TO_TRUST)
        return (
            f"Box mAP is about {self.mean:.0f} (95% interval {self.low:.0f} to {self.high:.0f}), by cross-validation "
            f"on the {self.images} images with a person's boxes.{doubt}"
        )


def describe_unteachable(records: list[Record], classes: list[str], boxed: set[str]) -> list[str]:
    """Tags teach a class by the images that lack it. Classes with `boxed` examples need none."""
    images: dict[str, set[int]] = {name: set() for name in classes}
    for index, record in enumerate(records):
        for tag in record["tags"]:
            images[classes[tag]].add(index)
    everywhere = [
        name for name, on in images.items() if name.casefold() not in boxed and len(on) >= NEARLY_ALL * len(records)
    ]
    rest = [
        name for name, on in images.items() if len(on) > 1 and name.casefold() not in boxed and name not in everywhere
    ]
    rest.sort(key=lambda name: len(images[name]))
    together = [
        f"{a} and {b}"
        for a, b in combinations(rest, 2)
        if len(images[a]) >= NEARLY_ALL * len(images[b]) and len(images[a] & images[b]) >= NEARLY_ALL * len(images[b])
    ]
    faults = {"on nearly every image": everywhere, "nearly always together": together}
    return [
        f"Tags cannot teach where these are, since they are {fault}: {some_of(names)}. Give boxes of them with --boxes."
        for fault, names in faults.items()
        if names
    ]
