"""Putting stored weights into a model: all of them, or those that fit."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from detectron2.checkpoint.c2_model_loading import align_and_update_state_dicts
from detectron2.config import CfgNode
from torch import nn

from ..config.settings import Settings, editing
from ..modeling.build import build_blank_model
from ..utils.errors import UserError, reading, some_of
from ..utils.pickles import read_pickle, read_torch_file
from .migrations import check_version
from .model_file import Weights, find_model_file, read_config, read_metadata, read_weights

logger = logging.getLogger(__name__)


class StoredWeights(NamedTuple):
    path: Path
    tensors: Weights
    settings: Settings  # As many of the model's as the file has.
    zoo_author: str = ""  # Detectron2's backbone files need their names matched with the model's.

    @property
    def classes(self) -> list[str]:
        return self.settings.get("WEAK.CLASSES", [])


def read_stored_weights(place: str | Path, convert: Callable[[Weights], Weights]) -> StoredWeights:
    """From a run's folder, a model file, a checkpoint, or a file of Detectron2's model zoo."""
    path = find_model_file(place)
    if path.suffix == ".safetensors":
        settings = read_config(path).settings if "format_version" in read_metadata(path) else {}
        return StoredWeights(path, read_weights(path), settings)
    state = read_pickle(path) if path.suffix == ".pkl" else read_torch_file(path)
    with reading(path, "a checkpoint"):
        check_version(state.get("format_version", 0), path)
        settings = state.get("config") or ({"WEAK.CLASSES": state["classes"]} if "classes" in state else {})
        tensors = {name: torch.as_tensor(each) for name, each in state.get("model", state).items()}
        needs_matching = path.suffix == ".pkl" and state.get("matching_heuristics", "model" not in state)
        return StoredWeights(path, convert(tensors), settings, state.get("__author__", "Caffe2") * needs_matching)


def misfits(model: nn.Module, tensors: Weights) -> str:
    """What keeps `tensors` from being exactly the model's; empty if nothing does."""
    wanted = model.state_dict()
    faults = {
        "missing": wanted.keys() - tensors.keys(),
        "unexpected": tensors.keys() - wanted.keys(),
        "of another shape": {name for name in wanted if name in tensors and wanted[name].shape != tensors[name].shape},
    }
    return "; ".join(f"{fault}: {some_of(sorted(names), 3)}" for fault, names in faults.items() if names)


def load_all(model: nn.Module, tensors: Weights, origin: Path) -> nn.Module:
    if details := misfits(model, tensors):
        raise UserError(f"{origin}: the weights do not fit this config and its classes ({details}).")
    model.load_state_dict(tensors)
    return model


def _class_layers(cfg: CfgNode, model: nn.Module) -> set[str]:
    """The modules with a weight for each class: those that one class more would reshape."""
    with editing(cfg.clone()) as larger:
        larger.MODEL.ROI_HEADS.NUM_CLASSES += 1
        larger.MODEL.DEVICE = "cpu"
    others = build_blank_model(larger).state_dict()
    return _layers(name for name, tensor in model.state_dict().items() if others[name].shape != tensor.shape)


def _layers(names: Iterable[str]) -> set[str]:
    return {name.rpartition(".")[0] for name in names}


def load_fitting(model: nn.Module, stored: StoredWeights, cfg: CfgNode) -> None:
    """Start from another model's weights. What they lack, and what they learnt of other classes, starts anew."""
    wanted = model.state_dict()
    tensors: Any = stored.tensors
    if stored.zoo_author:
        tensors = align_and_update_state_dicts(wanted, tensors, c2_conversion=stored.zoo_author == "Caffe2")
    stale = _class_layers(cfg, model) if stored.classes not in ([], list(cfg.WEAK.CLASSES)) else set()
    fitting = {
        name: tensors[name]
        for name, tensor in wanted.items()
        if name in tensors and tensors[name].shape == tensor.shape and not _layers([name]) & stale
    }
    # Half a backbone, or heads for another one, would be no start at all. A feature pyramid may be new.
    backbone = {name for name, _ in model.named_parameters() if name.startswith("backbone.") and "fpn" not in name}
    if not fitting or (any(name.startswith("backbone.") for name in tensors) and backbone - fitting.keys()):
        raise UserError(f"{stored.path}: the weights do not fit this config's backbone ({misfits(model, tensors)}).")
    model.load_state_dict(fitting, strict=False)
    for names, fate in ((wanted.keys() - fitting, "These start anew"), (tensors.keys() - wanted, "Not used")):
        if names:
            logger.info("Starting from %s. %s: %s.", stored.path, fate, some_of(sorted(_layers(names)), 8))
