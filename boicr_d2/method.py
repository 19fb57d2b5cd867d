"""Boosted-OICR as the shared trainer and commands see it, and the `Detector`."""

import zlib
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data.transforms import ResizeShortestEdge
from PIL import Image
from torch import nn

from weak_d2.checkpoint.model_file import Weights
from weak_d2.config.checks import MAX_SIDE
from weak_d2.data.catalog import training_records
from weak_d2.data.dataset import Dataset, Record, true_corners
from weak_d2.data.names import parse_name
from weak_d2.engine.method import METHODS, Method, Prediction
from weak_d2.engine.predictor import Predictor
from weak_d2.ops.boxes import rounded
from weak_d2.ops.sizes import Size
from weak_d2.utils.drawing import COLOURS, Canvas
from weak_d2.utils.errors import UserError

from . import authors, compatibility
from .config import add_boicr_config
from .data.feature_mapper import TeacherMapper
from .data.given_boxes import add_persons_boxes, add_pseudo_boxes
from .data.mapper import DetectionMapper, tags_travel_as_boxes
from .data.proposal_files import attach_proposals
from .data.resolution import choose_long_side
from .data.student_mapper import StudentMapper
from .evaluation.evaluator import DetectionEvaluator, to_detections
from .evaluation.labelling import Keep
from .modeling import BoostedOICRWithTTA
from .modeling.cached_features import WithCachedFeatures
from .modeling.patches import whole_patches
from .modeling.student.exported import ExportedStudent
from .modeling.tiles import WithTiles


def _size_at_test(cfg: CfgNode, patch: int, size: Size) -> Size:
    if cfg.BOICR.CACHE_FEATURES or compatibility.is_student(cfg):
        return whole_patches(size, cfg.INPUT.MAX_SIZE_TEST, patch)
    return ResizeShortestEdge.get_output_shape(*size, cfg.INPUT.MIN_SIZE_TEST or min(size), cfg.INPUT.MAX_SIZE_TEST)


class Boicr(Method):
    name = "boicr"
    one_tag_per_image = False
    min_score_key = "BOICR.KEEP_SCORE"
    add_config = staticmethod(add_boicr_config)
    check_config = staticmethod(compatibility.check_boicr_config)
    upgrade_format_1 = staticmethod(compatibility.upgrade_format_1)
    tags_travel_as_boxes = staticmethod(tags_travel_as_boxes)

    def build_evaluator(self, cfg: CfgNode, dataset_name: str, output_dir: Path | None = None) -> DetectionEvaluator:
        return DetectionEvaluator(dataset_name, output_dir, Keep.from_config(cfg))

    def images_train_apart(self, cfg: CfgNode) -> bool:
        """A teacher's dropout draws from torch's one generator, as the runs of format 1 need when they resume."""
        return cfg.BOICR.CACHE_FEATURES and compatibility.is_student(cfg)

    def amend_training_data(self, cfg: CfgNode, datasets: list[Dataset]) -> list[Dataset]:
        if datasets and cfg.DATASETS.TRAIN_BOXES:
            datasets = add_persons_boxes(datasets, cfg.DATASETS.TRAIN_BOXES)
        pseudo_boxes = cfg.DATASETS.PSEUDO_BOXES
        return add_pseudo_boxes(datasets, Path(pseudo_boxes)) if datasets and pseudo_boxes else datasets

    def complete_config(self, cfg: CfgNode) -> None:
        if not compatibility.is_student(cfg):
            return
        records = training_records(cfg)
        if not any(record.get("given_boxes") for record in records):
            raise UserError("The student needs boxes: DATASETS.TRAIN_BOXES, or the DATASETS.PSEUDO_BOXES of a run.")
        if not cfg.INPUT.MAX_SIZE_TEST:
            cfg.INPUT.MAX_SIZE_TEST = choose_long_side(records)
            cfg.INPUT.READ_SIDE = max(cfg.INPUT.READ_SIDE, cfg.INPUT.MAX_SIZE_TEST)

    def build_mapper(self, cfg: CfgNode, is_train: bool) -> DetectionMapper:
        if cfg.BOICR.TILES and not is_train:
            return DetectionMapper(cfg, False, search=None, min_sizes=[0], read_side=MAX_SIDE)
        if compatibility.is_student(cfg):
            return StudentMapper(cfg, is_train)
        return (TeacherMapper if cfg.BOICR.CACHE_FEATURES else DetectionMapper)(cfg, is_train)

    def wrap_model(self, cfg: CfgNode, model: Any) -> nn.Module:
        on_images = BoostedOICRWithTTA(cfg, model) if cfg.TEST.AUG.ENABLED else model
        if cfg.BOICR.TILES:
            on_images = WithTiles(model, partial(_size_at_test, cfg, model.backbone.size_divisibility or 1))
        return WithCachedFeatures(model, on_images) if cfg.BOICR.CACHE_FEATURES else on_images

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
        path = parse_name(files[names.index(dataset_name)]).path
        return attach_proposals(records, path, cfg.DATASETS[f"PRECOMPUTED_PROPOSAL_TOPK_{stage}"])

    def training_targets(self, cfg: CfgNode, record: Record) -> Any:
        boxes = [[box["category_id"], *true_corners(box)] for box in record["annotations"] if cfg.BOICR.TRAIN_ON_BOXES]
        proposals = [zlib.crc32(record["proposal_boxes"].tobytes())] if "proposal_boxes" in record else []
        return [*record["tags"], *boxes, *proposals, *record.get("given_boxes", ())]

    def convert_weights(self, cfg: CfgNode, weights: Weights) -> Weights:
        return authors.convert(weights, cfg) if authors.is_authors(weights) else weights

    def for_export(self, cfg: CfgNode, model: nn.Module) -> ExportedStudent:
        if not compatibility.is_student(cfg):
            raise UserError(
                "Only a student exports, since this model's proposals are no tensor operators. `boicr train DATA -o "
                "NEW_RUN BOICR.STUDENT.FROM_TAGS True` trains one, as does --boxes."
            )
        if cfg.BOICR.TILES or cfg.TEST.AUG.ENABLED:
            raise UserError("An exported model takes one view. Add BOICR.TILES False TEST.AUG.ENABLED False.")
        return ExportedStudent(cfg, model)

    def describe(self, cfg: CfgNode, output: dict[str, Any], width: int, height: int) -> Prediction:
        found = Keep.from_config(cfg).detections(to_detections(output["instances"]))
        return {
            "detections": [
                {"label": cfg.WEAK.CLASSES[label], "score": float(score), "box": rounded(box)}
                for _, label, box, score in zip(*found, strict=True)
            ]
        }

    def findings(self, prediction: Prediction) -> list[dict[str, Any]]:
        return prediction["detections"]

    def draw(self, cfg: CfgNode, image: Image.Image, prediction: Prediction) -> Image.Image:
        canvas = Canvas(image, prediction["width"])
        for detection in reversed(prediction["detections"]):
            colour = COLOURS[cfg.WEAK.CLASSES.index(detection["label"]) % len(COLOURS)]
            canvas.box(detection["box"], colour, f"{detection['label']} {detection['score']:.2f}")
        return canvas.image


METHOD = METHODS["boicr"] = Boicr()


class Detector(Predictor):
    """`Detector.load(MODEL)(image)["detections"]` is a list of `{"label", "score", "box"}`, best first."""

    method = METHOD
