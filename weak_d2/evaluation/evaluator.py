from abc import ABC, abstractmethod
from collections.abc import Set
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from ..data.dataset import Record
from ..utils.digests import image_key
from ..utils.files import to_json
from ..utils.outputs import OutputFolder
from .scores import Scores


class Evaluator(DatasetEvaluator, ABC):
    """Scores a registered data set from its records. After `evaluate`, the main process has `kept` and `scores`.

    `output_dir` gets scores.json.
    """

    task: str
    kept: list[Any]
    scores: Scores
    learnt: Set[str] = frozenset()  # The `image_key`s of images that the given weights were trained on.

    def __init__(self, dataset_name: str, output_dir: str | Path | None = None) -> None:
        self.output = OutputFolder(output_dir) if output_dir else None
        self.records = DatasetCatalog.get(dataset_name)
        self._by_id = {record["image_id"]: record for record in self.records}
        self.metadata = MetadataCatalog.get(dataset_name)
        self.classes: list[str] = self.metadata.thing_classes
        self.reset()

    def reset(self) -> None:
        self._kept: dict[Any, Any] = {}

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        for image, output in zip(inputs, outputs, strict=True):
            self._kept[image["image_id"]] = self.keep(self._by_id[image["image_id"]], output)

    def evaluate(self) -> dict[str, dict[str, float]]:
        shares = comm.gather(self._kept)
        if not comm.is_main_process():
            return {}
        kept = {**share for share in shares}
        self.kept = [kept[record["image_id"]] for record in self.records]
        self.scores = self.score(self.kept)
        self.scores.note = self.metadata.get("score_note", "")
        if self.learnt and (seen := sum(image_key(record["file_name"]) in self.learnt for record in self.records)):
            warning = f"The weights were trained on {seen} of these {len(self.records)} images, so this flatters them."
            self.scores.note = f"{warning} {self.scores.note}".strip()
        if self.output:
            self.output.write_text("scores.json", to_json(self.scores.as_json()) + "\n")
        per_class = {
            f"{column}-{name}": value
            for name, row in self.scores.per_class.items()
            for column, value in row.items()
            if value is not None
        }
        return {self.task: self.scores.known_summary() | per_class}

    @abstractmethod
    def keep(self, record: Record, output: dict[str, Any]) -> Any:
        """The little that scoring needs of one image's output, on the CPU."""

    @abstractmethod
    def score(self, kept: list[Any]) -> Scores:
        """Score what was kept, which is in the order of `records`."""
