"""FDL: a fine-grained classifier that finds the parts that tell classes apart."""

from weak_d2.lazy import lazy_exports

__all__ = ["ClassificationEvaluator", "Classifier", "add_fdl_config"]
__getattr__ = lazy_exports(
    __name__, ClassificationEvaluator=".evaluation", Classifier=".method", add_fdl_config=".config"
)
