"""What an evaluation finds, in one form for the terminal, JSON, TensorBoard and the report."""

from collections import Counter
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from tabulate import tabulate

Figures = dict[str, float | None]  # Percentages. None: the data cannot tell.


@dataclass
class ImageResult:
    """How well the model did on one image, and how far it disagrees with the image's tags; both from 0 to 1."""

    file: str
    tags: list[str]
    quality: float | None
    doubt: float
    reason: str


@dataclass
class Scores:
    summary: Figures
    per_class: dict[str, Figures]
    confusions: Counter[tuple[str, str]] = field(default_factory=Counter)  # (true, predicted)
    images: list[ImageResult] = field(default_factory=list)
    note: str = ""  # What a reader must know to trust the figures.

    def as_json(self) -> dict[str, Any]:
        confused = [
            {"true": true, "predicted": said, "images": n} for (true, said), n in self.confusions.most_common(20)
        ]
        return {**self.summary, "per_class": self.per_class, "most_confused": confused, "note": self.note}

    def known_summary(self) -> dict[str, float]:
        return {name: value for name, value in self.summary.items() if value is not None}

    def columns(self) -> list[str]:
        rows = self.per_class.values()
        return [column for column in next(iter(rows), {}) if any(row[column] is not None for row in rows)]

    def __str__(self) -> str:
        if not self.known_summary():
            return "This data has no labels to score against."
        columns = self.columns()
        rows = [[name, *(row[column] for column in columns)] for name, row in self.per_class.items()]
        table = tabulate(rows, ["class", *columns], floatfmt=".1f", missingval="-", disable_numparse=[0])
        summary = "   ".join(f"{name} {value:.1f}" for name, value in self.known_summary().items())
        return f"{table}\n\n{summary}\n{self.note}".rstrip()


def mean_of_known(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
