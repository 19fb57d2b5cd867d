"""What Boosted-OICR and FDL share: data, backbones, the trainer, the model file and the commands."""

from .errors import UserError
from .lazy import lazy_exports

__version__ = "0.1.0"
__all__ = ["CONFIG_FOLDER", "UserError", "register_data"]
__getattr__ = lazy_exports(__name__, CONFIG_FOLDER=".config", register_data=".data.catalog")
