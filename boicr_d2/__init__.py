"""Boosted-OICR: an object detector learnt from image-level tags. Importing this registers its parts."""

from importlib import import_module

from weak_d2.utils.startup import is_command, require_detectron2

lazy from .config import add_boicr_config
lazy from .data.mapper import DetectionMapper
lazy from .evaluation.evaluator import DetectionEvaluator
lazy from .method import Detector
lazy from .modeling import (
    AGENT_LOSS_REGISTRY,
    ASSIGNER_REGISTRY,
    BOX_FEATURES_REGISTRY,
    EXTRA_HEAD_REGISTRY,
    MINER_REGISTRY,
    TEACHER_REGISTRY,
    BoostedOICR,
    BoostedOICRHeads,
    BoostedOICRWithTTA,
    BoxFeatures,
    ExtraHead,
    Student,
    Targets,
    TeacherOutput,
)

__all__ = [
    "AGENT_LOSS_REGISTRY",
    "ASSIGNER_REGISTRY",
    "BOX_FEATURES_REGISTRY",
    "EXTRA_HEAD_REGISTRY",
    "MINER_REGISTRY",
    "TEACHER_REGISTRY",
    "BoostedOICR",
    "BoostedOICRHeads",
    "BoostedOICRWithTTA",
    "BoxFeatures",
    "DetectionEvaluator",
    "DetectionMapper",
    "Detector",
    "ExtraHead",
    "Student",
    "Targets",
    "TeacherOutput",
    "add_boicr_config",
]

if not is_command("boicr"):  # The command reads its arguments first, so that `--help` answers at once.
    require_detectron2()
    import_module(".method", __name__)
