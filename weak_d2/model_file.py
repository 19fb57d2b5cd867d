"""The model file: weights, config and class names in one safetensors file that needs nothing else."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode, get_cfg
from detectron2.modeling import META_ARCH_REGISTRY, build_model
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from .backbones import SkipInitialisation
from .choices import choose
from .config import apply_overrides, apply_settings, flatten
from .errors import UserError, reading, some_of
from .files import saving

FORMAT_VERSION = 1
MODEL_FILE = "model.safetensors"
# These describe a machine and its folders, not a model.
_LOCAL_KEYS = ("OUTPUT_DIR", "DATASETS.T", "DATASETS.PROPOSAL", "DATALOADER.NUM", "MODEL.DEVICE", "MODEL.WEIGHTS")

Weights = Mapping[str, Tensor]


def portable_settings(cfg: CfgNode) -> dict[str, Any]:
    settings = {key: value for key, value in flatten(cfg) if not key.startswith(_LOCAL_KEYS)}
    return json.loads(json.dumps(settings | {"MODEL.TIMM.WEIGHTS": Path(cfg.MODEL.TIMM.WEIGHTS).name}))


def check_version(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has format version {version}; this weak-d2 reads up to {FORMAT_VERSION}. Upgrade it.")


def save_model(model: nn.Module, cfg: CfgNode, path: Path) -> None:
    weights = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    metadata = {"format_version": str(FORMAT_VERSION), "config": json.dumps(portable_settings(cfg))}
    with saving(path) as temporary:
        save_file(weights, temporary, metadata)


def find_model_file(model: str | Path) -> Path:
    path = Path(model)
    if path.is_dir() and not (path / MODEL_FILE).exists():
        raise UserError(f"{path} holds no {MODEL_FILE}. If training there was cut short, finish it with --resume.")
    return path / MODEL_FILE if path.is_dir() else path


def read_settings(path: Path) -> dict[str, Any]:
    with reading(path, "a weak-d2 model file"), safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
        check_version(int(metadata["format_version"]), path)
        return dict(json.loads(metadata["config"]))


def read_weights(path: Path) -> Weights:
    with reading(path, "a weak-d2 model file"):
        return load_file(path)


def build_new_model(cfg: CfgNode) -> nn.Module:
    choose(META_ARCH_REGISTRY, "MODEL.META_ARCHITECTURE", cfg.MODEL.META_ARCHITECTURE)
    choose(dict.fromkeys(("cpu", "cuda")).items(), "MODEL.DEVICE", cfg.MODEL.DEVICE.partition(":")[0])
    if cfg.MODEL.DEVICE.startswith("cuda") and not torch.cuda.is_available():
        raise UserError("MODEL.DEVICE is cuda, but torch finds no GPU.")
    return build_model(cfg)


def build_with_weights(cfg: CfgNode, weights: Weights, origin: Path) -> nn.Module:
    """The model of `cfg`, holding exactly `weights`. It downloads nothing, and draws no weights only to drop them."""
    blank = cfg.clone()
    blank.defrost()
    blank.MODEL.TIMM.WEIGHTS = "random"
    with SkipInitialisation():
        model = build_new_model(blank)
    wanted = model.state_dict()
    shared = wanted.keys() & weights.keys()
    faults = {
        "missing": wanted.keys() - weights.keys(),
        "unexpected": weights.keys() - wanted.keys(),
        "of another shape": {name for name in shared if wanted[name].shape != weights[name].shape},
    }
    if any(faults.values()):
        details = "; ".join(f"{fault}: {some_of(sorted(names), 3)}" for fault, names in faults.items() if names)
        raise UserError(f"{origin}: the weights do not fit this config and its classes ({details}).")
    model.load_state_dict(weights)
    return model


def load_model(
    add_config: Callable[[CfgNode], None], model: str | Path, overrides: Sequence[str] = ()
) -> tuple[CfgNode, nn.Module]:
    """The config and the model of a run folder or a model file."""
    path, cfg = find_model_file(model), get_cfg()
    add_config(cfg)
    settings = read_settings(path)
    if settings.get("WEAK.METHOD") != cfg.WEAK.METHOD:
        raise UserError(f"{path} is a model for the `{settings.get('WEAK.METHOD')}` command.")
    known = portable_settings(cfg)  # Each version of Detectron2 has a few keys of its own.
    apply_settings(cfg, {key: value for key, value in settings.items() if key in known}, path)
    apply_overrides(cfg, overrides)
    return cfg, build_with_weights(cfg, read_weights(path), path)
