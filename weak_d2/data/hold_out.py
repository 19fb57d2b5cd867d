"""Dividing data that has no validation set."""

from collections import Counter, defaultdict
from typing import NamedTuple

from ..config.defaults import HOLD_OUT
from ..utils.choices import choose
from ..utils.digests import content_digest, digest
from ..utils.parallel import in_parallel
from .listing import Sample

FEWEST_TO_DIVIDE = 4


def _lot(sample: Sample) -> float:
    """From 0 to 1, drawn by the image's bytes."""
    return 1.0 if sample.problem or not sample.path.is_file() else int(content_digest(sample.path)[:12], 16) / 16**12


def _by_content(samples: list[Sample], share: float) -> set[int]:
    """So copies stay together, and more images move none; except that every class keeps one, and one is held."""
    lots = list(in_parallel(_lot, samples))
    highest: dict[str, float] = defaultdict(float)
    for sample, lot in zip(samples, lots, strict=True):
        for tag in sample.tags:
            highest[tag] = max(highest[tag], lot)
    free = set(lots) - {*highest.values(), 1.0}
    held = {lot for lot in free if lot < share}
    if not held and share and free and len(samples) >= FEWEST_TO_DIVIDE:
        held = {min(free)}
    return {index for index, lot in enumerate(lots) if lot in held}


def _by_name(samples: list[Sample], share: float) -> set[int]:
    """Format 1's division, which its runs need to resume."""
    counts = Counter(tag for sample in samples for tag in set(sample.tags))
    by_rarest_tag = defaultdict(list)
    for index, sample in enumerate(samples):
        by_rarest_tag[min(sample.tags, key=lambda tag: (counts[tag], tag), default="")].append(index)
    held = set()
    for group in by_rarest_tag.values():
        group.sort(key=lambda index: digest(samples[index].id))
        held.update(group[: min(max(round(share * len(group)), len(group) >= 4), len(group) - 1)])
    return held


class HoldOut(NamedTuple):
    share: float = HOLD_OUT
    by: str = "content"

    def held(self, samples: list[Sample]) -> set[int]:
        """The indices of the samples that are held out."""
        rule = choose({"content": _by_content, "name": _by_name}.items(), "WEAK.HOLD_OUT_BY", self.by)
        return rule(samples, self.share)
