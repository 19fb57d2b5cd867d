"""Boosted-OICR: an object detector learnt from image-level tags."""

from weak_d2.lazy import lazy_exports

__all__ = [
    "BOX_FEATURES_REGISTRY",
    "MINER_REGISTRY",
    "TEACHER_REGISTRY",
    "DetectionEvaluator",
    "Detector",
    "add_boicr_config",
]
__getattr__ = lazy_exports(
    __name__,
    BOX_FEATURES_REGISTRY=".modeling.box_features",
    MINER_REGISTRY=".modeling.mining",
    TEACHER_REGISTRY=".modeling.teachers",
    DetectionEvaluator=".evaluation",
    Detector=".method",
    add_boicr_config=".config",
)
