"""Boosted-OICR: an object detector learnt from image-level tags."""

from weak_d2.lazy import lazy_exports

__all__ = ["MINER_REGISTRY", "DetectionEvaluator", "Detector", "add_boicr_config"]
__getattr__ = lazy_exports(
    __name__,
    MINER_REGISTRY=".modeling.mining",
    DetectionEvaluator=".evaluation",
    Detector=".method",
    add_boicr_config=".config",
)
