"""The model file: weights, config and class names in one safetensors file that needs nothing else."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from detectron2.config import CfgNode, get_cfg
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from ..config.settings import Settings, flatten
from ..utils.errors import UserError, reading
from ..utils.files import saving_weights
from ..utils.outputs import OutputFolder
from .migrations import FORMAT_VERSION, UNTOUCHED_IN_FORMAT_1, check_version

MODEL_FILE = "model.safetensors"
# These describe a machine and its folders, not a model.
_LOCAL_KEYS = (
    "OUTPUT_DIR",
    "DATASETS.T",
    "DATASETS.PROPOSAL",
    "DATASETS.PSEUDO",
    "DATALOADER.NUM",
    "MODEL.DEVICE",
    "MODEL.WEIGHTS",
)

type Weights = Mapping[str, Tensor]


class StoredConfig(NamedTuple):
    """The config of a model or of a run, as its file has it."""

    version: int
    settings: Settings
    # Each version of Detectron2 has a few keys of its own. These were at its defaults, so another may lack them.
    untouched: list[str]

    @classmethod
    def of(cls, cfg: CfgNode) -> StoredConfig:
        settings = {key: value for key, value in flatten(cfg).items() if not key.startswith(_LOCAL_KEYS)}
        untouched = [key for key, value in flatten(get_cfg()).items() if key in settings and settings[key] == value]
        settings["MODEL.TIMM.WEIGHTS"] = Path(cfg.MODEL.TIMM.WEIGHTS).name
        return cls(FORMAT_VERSION, json.loads(json.dumps(settings)), untouched)

    @classmethod
    def from_fields(cls, fields: Mapping[str, object], path: Path) -> StoredConfig:
        check_version(version := int(str(fields["format_version"])), path)
        settings, untouched = (
            json.loads(value) if isinstance(value, str) else value
            for value in (fields["config"], fields.get("untouched", UNTOUCHED_IN_FORMAT_1))
        )
        return cls(version, dict(settings), list(untouched))  # type: ignore[arg-type]

    def as_fields(self) -> dict[str, object]:
        return {"format_version": self.version, "config": self.settings, "untouched": self.untouched}

    def needed_settings(self, cfg: CfgNode) -> Settings:
        """All but the untouched ones that `cfg` does not know."""
        known = flatten(cfg)
        return {key: value for key, value in self.settings.items() if key in known or key not in self.untouched}


def save_model(model: nn.Module, cfg: CfgNode, training_images: set[str]) -> None:
    """Into `OUTPUT_DIR`. `training_images` are their `image_key`s, by which a later score can know them."""
    weights = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    fields = StoredConfig.of(cfg).as_fields() | {"training_images": sorted(training_images)}
    folder = OutputFolder(cfg.OUTPUT_DIR)
    with saving_weights(folder.path / MODEL_FILE), folder.replacing(MODEL_FILE) as temporary:
        save_file(weights, temporary, {name: json.dumps(value) for name, value in fields.items()})


def find_model_file(model: str | Path) -> Path:
    path = Path(model)
    if path.is_dir() and not (path / MODEL_FILE).exists():
        raise UserError(f"{path} holds no {MODEL_FILE}. If training there was cut short, finish it with --resume.")
    return path / MODEL_FILE if path.is_dir() else path


def read_metadata(path: Path) -> dict[str, str]:
    with reading(path, "a weak-d2 model file"), safe_open(path, "pt") as file:
        return file.metadata() or {}


def read_config(path: Path) -> StoredConfig:
    with reading(path, "a weak-d2 model file"):
        return StoredConfig.from_fields(read_metadata(path), path)


def read_weights(path: Path) -> Weights:
    with reading(path, "a weak-d2 model file"):
        return load_file(path)


def read_training_images(model: str | Path) -> set[str]:
    """The `image_key`s of what the weights learnt from. Only model files of format 2 say."""
    if not model or (path := find_model_file(model)).suffix != ".safetensors":
        return set()
    with reading(path, "a weak-d2 model file"):
        return set(json.loads(read_metadata(path).get("training_images", "[]")))
