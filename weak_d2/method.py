"""What the shared trainer and commands need to know about a method."""

from abc import ABC, abstractmethod
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog
from PIL import Image
from torch import nn

from .data.dataset import Record
from .data.mapper import Mapper
from .model_file import Weights
from .scores import Evaluator

Prediction = dict[str, Any]


class Method(ABC):
    one_tag_per_image: bool
    evaluator: type[Evaluator]

    @abstractmethod
    def add_config(self, cfg: CfgNode) -> None: ...

    def build_mapper(self, cfg: CfgNode, model: nn.Module, is_train: bool) -> Mapper:
        return Mapper(cfg, model, is_train)

    def load_records(self, cfg: CfgNode, dataset_name: str, is_train: bool) -> list[Record]:
        return DatasetCatalog.get(dataset_name)

    def what_is_learnt(self, cfg: CfgNode, record: Record) -> Any:
        """What training takes from a record besides its image. A resume is refused if that has changed."""
        return record["tags"]

    def convert_weights(self, cfg: CfgNode, weights: Weights) -> Weights:
        """Weights from a checkpoint, under this project's names."""
        return weights

    @abstractmethod
    def describe(self, cfg: CfgNode, output: dict[str, Any], width: int, height: int) -> Prediction:
        """One image's model output, as its entry in predictions.json."""

    @abstractmethod
    def draw(self, cfg: CfgNode, image: Image.Image, prediction: Prediction) -> Image.Image:
        """A picture of the prediction. `image` may be smaller than the original."""
