"""Reading config files, without running code from them or fetching anything."""

from collections.abc import Callable
from pathlib import Path

import yaml
from detectron2.config import CfgNode, get_cfg
from detectron2.utils.file_io import PathManager

from ..utils.errors import UserError, reading
from .settings import Settings, flatten

PathManager.set_logging(False)  # iopath's telemetry prints a traceback.

type AddConfig = Callable[[CfgNode], None]
_PACKAGE = Path(__file__).parent.parent
CONFIG_FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_extensions: list[AddConfig] = []


def extend_config(add_config: AddConfig) -> AddConfig:
    """Decorates a function that adds a module's own keys, so that commands, config files and model files know them."""
    _extensions.append(add_config)
    return add_config


def default_config(add_config: AddConfig) -> CfgNode:
    cfg = get_cfg()
    for add in (add_config, *_extensions):
        add(cfg)
    return cfg


def _read(path: Path) -> Settings:
    with reading(path, "a config", 2**24):
        return flatten(yaml.safe_load(path.read_bytes()) or {})


def _read_with_bases(path: Path, heirs: tuple[Path, ...] = ()) -> Settings:
    if path.resolve() in heirs:
        raise UserError(f"{path} is its own _BASE_.")
    settings = _read(path)
    bases = settings.pop("_BASE_", [])
    inherited: Settings = {}
    for base in map(str, bases if isinstance(bases, list) else [bases]):
        if "://" in base:
            raise UserError(f"{path}: _BASE_ must be a local file, not {base}. Download it, and give its path.")
        inherited |= _read_with_bases(path.parent / Path(base).expanduser(), (*heirs, path.resolve()))
    return inherited | settings


def _find(name_or_file: str) -> Path:
    if name_or_file.endswith(".py"):
        raise UserError(f"{name_or_file} is a LazyConfig. Detectron2's tools/lazyconfig_train_net.py runs those.")
    shipped = CONFIG_FOLDER / f"{name_or_file.removeprefix('configs/').removesuffix('.yaml')}.yaml"
    path = Path(name_or_file) if Path(name_or_file).is_file() else shipped
    if not path.is_file():
        names = ", ".join(sorted(file.stem for file in CONFIG_FOLDER.glob("*.yaml")))
        raise UserError(f"{name_or_file}: no such config file. Shipped configs include {names}.")
    return path


def read_config_file(name_or_file: str) -> Settings:
    """The settings of a YAML file and its bases, or of a shipped config such as `boicr_vgg16`."""
    return _read_with_bases(_find(name_or_file))


def read_own_settings(name_or_file: str) -> Settings:
    """Without those of its bases."""
    return {key: value for key, value in _read(_find(name_or_file)).items() if key != "_BASE_"}
