"""A method's config from a file or from a stored model, and the model that goes with it."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from detectron2.config import CfgNode
from torch import nn

from ..checkpoint.migrations import upgrade_format_1
from ..checkpoint.model_file import StoredConfig, find_model_file, read_config, read_weights
from ..checkpoint.run_folder import RunFolder
from ..checkpoint.weights import StoredWeights, load_all, read_stored_weights
from ..config.checks import check_shared_config
from ..config.loading import default_config, read_config_file
from ..config.settings import Settings, apply_overrides, apply_settings
from ..modeling.build import build_blank_model
from ..utils.errors import UserError, reading, some_of
from .method import Method, method_of


def check_config(cfg: CfgNode) -> None:
    check_shared_config(cfg)
    method_of(cfg).check_config(cfg)


def upgraded_settings(method: Method, stored: StoredConfig) -> Settings:
    """What must be set, over `stored`, for a model or run to go on as it was."""
    if stored.version > 1 or stored.settings["WEAK.METHOD"] != method.name:
        return {}
    return upgrade_format_1(stored.settings) | method.upgrade_format_1(stored.settings)


def load_config(method: Method, name_or_file: str, overrides: Sequence[str] = ()) -> CfgNode:
    cfg, settings = default_config(method.add_config), read_config_file(name_or_file)
    if settings.get("WEAK.METHOD", method.name) != method.name:
        raise UserError(f"{name_or_file} is a config for the `{settings['WEAK.METHOD']}` command.")
    apply_settings(cfg, settings, name_or_file)
    apply_overrides(cfg, overrides)
    return cfg


def continue_stored_run(cfg: CfgNode, overrides: Sequence[str]) -> None:
    """A run of an earlier format keeps its own values where the defaults have changed since."""
    if record := RunFolder(cfg.OUTPUT_DIR).read_record():
        upgraded = upgraded_settings(method_of(cfg), record.config)
        # A key that the command gives is left to be compared, unless the upgrade is what changes it.
        given = {key for key in overrides[::2] if record.config.settings.get(key) == upgraded.get(key)}
        apply_settings(cfg, {key: value for key, value in upgraded.items() if key not in given}, cfg.OUTPUT_DIR)


def load_model_config(method: Method, model: str | Path, overrides: Sequence[str] = ()) -> CfgNode:
    path, cfg = find_model_file(model), default_config(method.add_config)
    stored = read_config(path)
    if stored.settings.get("WEAK.METHOD") != method.name:
        raise UserError(f"{path} is a model for the `{stored.settings.get('WEAK.METHOD')}` command.")
    with reading(path, "a weak-d2 model file"):
        apply_settings(cfg, stored.needed_settings(cfg) | upgraded_settings(method, stored), path)
    classes = list(cfg.WEAK.CLASSES)
    apply_overrides(cfg, overrides)
    require_same_classes(cfg, classes, path)
    check_config(cfg)
    return cfg


def load_weights(cfg: CfgNode, model: str | Path, accelerated: bool = True) -> nn.Module:
    path = find_model_file(model)
    return load_all(build_blank_model(cfg, accelerated), read_weights(path), path)


def load_model(method: Method, model: str | Path, overrides: Sequence[str] = ()) -> tuple[CfgNode, nn.Module]:
    """The config and the model of a run folder or a model file."""
    cfg = load_model_config(method, model, overrides)
    return cfg, load_weights(cfg, model)


def require_same_classes(cfg: CfgNode, classes: list[str], origin: Path) -> None:
    if classes != [str(name) for name in cfg.WEAK.CLASSES]:
        raise UserError(
            f"WEAK.CLASSES cannot rename or choose among the classes of {origin}, which are {some_of(classes)}. "
            "It chooses the classes to train on."
        )


def read_given_weights(cfg: CfgNode, place: str | Path) -> StoredWeights:
    return read_stored_weights(place, partial(method_of(cfg).convert_weights, cfg))
