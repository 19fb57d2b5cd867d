"""What the shared trainer and commands need to know about a method. It translates the config for its parts."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog
from PIL import Image
from torch import nn

from ..checkpoint.model_file import Weights
from ..config.settings import Settings
from ..data.dataset import Dataset, Record
from ..data.mapper import Mapper
from ..evaluation.evaluator import Evaluator
from ..modeling.exported import Exported
from ..utils.choices import choose

type Prediction = dict[str, Any]
METHODS: dict[str, Method] = {}  # Each method's package adds its own.


class Method(ABC):
    name: str
    one_tag_per_image: bool
    min_score_key: str  # What `--min-score` sets.

    @abstractmethod
    def add_config(self, cfg: CfgNode) -> None: ...

    @abstractmethod
    def check_config(self, cfg: CfgNode) -> None:
        """Refuse what is out of range, or would have no effect."""

    @abstractmethod
    def upgrade_format_1(self, stored: Settings) -> Settings:
        """The method's settings under which today's code does what format 1's did with `stored`."""

    @abstractmethod
    def build_evaluator(self, cfg: CfgNode, dataset_name: str, output_dir: Path | None = None) -> Evaluator: ...

    def tags_travel_as_boxes(self, cfg: CfgNode) -> bool:
        """Whether the model is a stock one, which a stock mapper can hand tags only as the classes of boxes."""
        return False

    def images_train_apart(self, cfg: CfgNode) -> bool:
        """Whether the images of a batch share nothing but the weights, so that each may have a thread."""
        return False

    def amend_training_data(self, cfg: CfgNode, datasets: list[Dataset]) -> list[Dataset]:
        """Those of `DATASETS.TRAIN`, with whatever else the method learns from."""
        return datasets

    def complete_config(self, cfg: CfgNode) -> None:  # noqa: B027
        """Set what follows from the registered training data."""

    def build_mapper(self, cfg: CfgNode, is_train: bool) -> Mapper:
        return Mapper(cfg, is_train)

    def wrap_model(self, cfg: CfgNode, model: nn.Module) -> nn.Module:
        """The module that takes the mapper's inputs, in training and at test."""
        return model

    def load_records(self, cfg: CfgNode, dataset_name: str, is_train: bool) -> list[Record]:
        return DatasetCatalog.get(dataset_name)

    def training_targets(self, cfg: CfgNode, record: Record) -> Any:
        """What training takes from a record besides its image. A resume is refused if that has changed."""
        return record["tags"]

    def convert_weights(self, cfg: CfgNode, weights: Weights) -> Weights:
        """Weights from a checkpoint, under this project's names."""
        return weights

    @abstractmethod
    def for_export(self, cfg: CfgNode, model: nn.Module) -> Exported:
        """Or an error that says how to get a model that exports."""

    @abstractmethod
    def describe(self, cfg: CfgNode, output: dict[str, Any], width: int, height: int) -> Prediction:
        """One image's model output, as its entry in predictions.json."""

    @abstractmethod
    def findings(self, prediction: Prediction) -> list[dict[str, Any]]:
        """The `label`, `score` and `box` of each thing that a prediction names, for tables and crops."""

    @abstractmethod
    def draw(self, cfg: CfgNode, image: Image.Image, prediction: Prediction) -> Image.Image:
        """A picture of the prediction. `image` may be smaller than the original."""


def method_of(cfg: CfgNode) -> Method:
    return choose(METHODS.items(), "WEAK.METHOD", cfg.WEAK.METHOD)
