"""Boosted-OICR as the shared trainer and commands see it, and the `Detector`."""

import zlib
from typing import Any

from detectron2.config import CfgNode
from PIL import Image
from torch import nn

from weak_d2.boxes import rounded
from weak_d2.data.dataset import Record, locate, true_corners
from weak_d2.drawing import COLOURS, Canvas
from weak_d2.errors import UserError
from weak_d2.method import Method, Prediction
from weak_d2.model_file import Weights
from weak_d2.predictor import Predictor

from . import authors
from .config import add_boicr_config
from .evaluation import DetectionEvaluator, to_detections
from .feature_mapper import FeatureMapper
from .labelling import choose_detections
from .mapper import DetectionMapper
from .proposals.files import attach_proposals


class Boicr(Method):
    one_tag_per_image = False
    evaluator = DetectionEvaluator

    def add_config(self, cfg: CfgNode) -> None:
        add_boicr_config(cfg)

    def build_mapper(self, cfg: CfgNode, model: nn.Module, is_train: bool) -> DetectionMapper:
        return (FeatureMapper if cfg.BOICR.CACHE_FEATURES else DetectionMapper)(cfg, model, is_train)

    def load_records(self, cfg: CfgNode, dataset_name: str, is_train: bool) -> list[Record]:
        records = super().load_records(cfg, dataset_name, is_train)
        if is_train and cfg.BOICR.TRAIN_ON_BOXES and not any(record["annotations"] for record in records):
            raise UserError(f"This config trains on boxes, and {dataset_name} has none. `boicr label` makes them.")
        stage = "TRAIN" if is_train else "TEST"
        names, files = cfg.DATASETS[stage], cfg.DATASETS[f"PROPOSAL_FILES_{stage}"]
        if not files:
            return records
        if len(files) != len(names):
            raise UserError(f"DATASETS.PROPOSAL_FILES_{stage} needs one file for each of DATASETS.{stage}.")
        path = locate(files[names.index(dataset_name)])[0]
        return attach_proposals(records, path, cfg.DATASETS[f"PRECOMPUTED_PROPOSAL_TOPK_{stage}"])

    def what_is_learnt(self, cfg: CfgNode, record: Record) -> Any:
        boxes = [[box["category_id"], *true_corners(box)] for box in record["annotations"] if cfg.BOICR.TRAIN_ON_BOXES]
        proposals = [zlib.crc32(record["proposal_boxes"].tobytes())] if "proposal_boxes" in record else []
        return [*record["tags"], *boxes, *proposals]

    def convert_weights(self, cfg: CfgNode, weights: Weights) -> Weights:
        return authors.convert(weights, cfg) if authors.is_authors(weights) else weights

    def describe(self, cfg: CfgNode, output: dict[str, Any], width: int, height: int) -> Prediction:
        found = choose_detections(to_detections(output["instances"]), cfg)
        return {
            "detections": [
                {"label": cfg.WEAK.CLASSES[label], "score": float(score), "box": rounded(box)}
                for _, label, box, score in zip(*found, strict=True)
            ]
        }

    def draw(self, cfg: CfgNode, image: Image.Image, prediction: Prediction) -> Image.Image:
        canvas = Canvas(image, prediction["width"])
        for detection in reversed(prediction["detections"]):
            colour = COLOURS[cfg.WEAK.CLASSES.index(detection["label"]) % len(COLOURS)]
            canvas.box(detection["box"], colour, f"{detection['label']} {detection['score']:.2f}")
        return canvas.image


METHOD = Boicr()


class Detector(Predictor):
    """`Detector.load(MODEL)(image)["detections"]` is a list of `{"label", "score", "box"}`, best first."""

    method = METHOD
