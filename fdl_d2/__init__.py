"""FDL: a fine-grained classifier that finds the parts that tell classes apart. Importing this registers its parts."""

from importlib import import_module

from weak_d2.utils.startup import is_command, require_detectron2

lazy from .config import add_fdl_config
lazy from .evaluation import ClassificationEvaluator
lazy from .method import Classifier
lazy from .modeling import FDL, DiscriminativeRPN

__all__ = ["FDL", "ClassificationEvaluator", "Classifier", "DiscriminativeRPN", "add_fdl_config"]

if not is_command("fdl"):  # The command reads its arguments first, so that `--help` answers at once.
    require_detectron2()
    import_module(".method", __name__)
