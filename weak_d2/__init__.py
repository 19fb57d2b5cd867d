"""What Boosted-OICR and FDL share. Its names load on first use, so that a command can answer `--help` at once."""

from .utils.errors import UserError
lazy from .checkpoint.checkpointer import Checkpointer
lazy from .config.loading import CONFIG_FOLDER, extend_config
lazy from .data.catalog import load_dataset
lazy from .data.loaders import TestLoader, TrainLoader
lazy from .data.mapper import Mapper
lazy from .engine.setup import register_data
lazy from .engine.trainer import Trainer
lazy from .modeling import FrozenViT, TimmBackbone, accelerate

__version__ = "0.2.0"
__all__ = [
    "CONFIG_FOLDER",
    "Checkpointer",
    "FrozenViT",
    "Mapper",
    "TestLoader",
    "TimmBackbone",
    "TrainLoader",
    "Trainer",
    "UserError",
    "accelerate",
    "extend_config",
    "load_dataset",
    "register_data",
]
