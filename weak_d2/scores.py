"""What an evaluation finds, in one form for the terminal, JSON, TensorBoard and the report."""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm
from tabulate import tabulate

Figures = dict[str, float | None]  # Percentages. None: the data cannot tell.


@dataclass
class Verdict:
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
    verdicts: list[Verdict] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        confused = [
            {"true": true, "predicted": said, "images": n} for (true, said), n in self.confusions.most_common(20)
        ]
        return {**self.summary, "per_class": self.per_class, "most_confused": confused}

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
        return table + "\n\n" + "   ".join(f"{name} {value:.1f}" for name, value in self.known_summary().items())


def mean_of_known(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


class Evaluator(DatasetEvaluator, ABC):
    """Scores a registered data set from its records. After `evaluate`, the main process has `kept` and `scores`."""

    task: str
    kept: list[Any]
    scores: Scores

    def __init__(self, dataset_name: str, output_dir: str | Path | None = None) -> None:
        self.output_dir = Path(output_dir) if output_dir else None
        self.records = DatasetCatalog.get(dataset_name)
        self.metadata = MetadataCatalog.get(dataset_name)
        self.classes: list[str] = self.metadata.thing_classes
        self.reset()

    def reset(self) -> None:
        self._kept: dict[Any, Any] = {}

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        for image, output in zip(inputs, outputs, strict=True):
            self._kept[image["image_id"]] = self.keep(image, output)

    def evaluate(self) -> dict[str, dict[str, float]]:
        shares = comm.gather(self._kept)
        if not comm.is_main_process():
            return {}
        kept = dict(chain.from_iterable(share.items() for share in shares))
        self.kept = [kept[record["image_id"]] for record in self.records]
        self.scores = self.score(self.kept)
        per_class = {
            f"{column}-{name}": value
            for name, row in self.scores.per_class.items()
            for column, value in row.items()
            if value is not None
        }
        return {self.task: self.scores.known_summary() | per_class}

    @abstractmethod
    def keep(self, inputs: dict[str, Any], output: dict[str, Any]) -> Any:
        """The little that scoring needs of one image's output, on the CPU."""

    @abstractmethod
    def score(self, kept: list[Any]) -> Scores:
        """Score what was kept, which is in the order of `records`."""
