"""The config keys that both methods share, and reading configs without running code from them."""

from ast import literal_eval
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode, get_cfg
from detectron2.utils.file_io import PathManager

from . import backbones, frozen_vit  # noqa: F401  (registers them)
from .data.dataset import HOLD_OUT
from .errors import UserError, reading

PathManager.set_logging(False)  # iopath's telemetry prints a traceback.

_INSTALLED = Path(__file__).parent / "configs"
CONFIG_FOLDER = _INSTALLED if _INSTALLED.is_dir() else Path(__file__).parent.parent / "configs"


def add_weak_config(cfg: CfgNode, method: str) -> None:
    cfg.WEAK = CfgNode()
    cfg.WEAK.METHOD = method
    # The classes to learn. Empty: those of the training data, which `register_data` writes here.
    cfg.WEAK.CLASSES = []
    # The share of its images that the `train` command holds out when there is no validation set.
    cfg.WEAK.HOLD_OUT = HOLD_OUT
    # "float32"; "bfloat16"; "auto": bfloat16 on a GPU that has it; "fastest": on such a CPU too. Losses are float32.
    cfg.WEAK.PRECISION = "auto"
    # For a ViT on a CPU: outside training, run an image on each thread. Faster, but each needs an image's memory.
    cfg.WEAK.IMAGE_PER_THREAD = False
    # Pictures in each gallery of the report.
    cfg.WEAK.GALLERY_SIZE = 8
    # Also look for doubtful tags in the training images, which takes a pass over them.
    cfg.WEAK.REVIEW_TRAINING_TAGS = False

    cfg.MODEL.TIMM = CfgNode()
    cfg.MODEL.TIMM.NAME = "vgg16.tv_in1k"
    # "pretrained", "random", or a local file of weights for that timm model.
    cfg.MODEL.TIMM.WEIGHTS = "pretrained"
    # Dilate a CNN's last stages down to this stride; 0 leaves it as it is.
    cfg.MODEL.TIMM.OUTPUT_STRIDE = 0
    # Batch norm keeps its pretrained statistics and weights.
    cfg.MODEL.TIMM.FREEZE_NORM = True

    # Larger photos are shrunk to this long side as they are decoded.
    cfg.INPUT.READ_SIDE = 2000

    # Images per forward pass in each process; gradients accumulate up to IMS_PER_BATCH. 0: all at once.
    cfg.SOLVER.IMS_PER_PASS = 0
    cfg.SOLVER.OPTIMIZER = "SGD"  # or "AdamW"
    # Where MAX_ITER is 0, `register_data` sets it to EPOCHS passes over the data, within ITER_RANGE.
    cfg.SOLVER.EPOCHS = 0.0
    cfg.SOLVER.ITER_RANGE = (1, 10**9)
    # Where STEPS is empty, the epochs at which the rate falls.
    cfg.SOLVER.STEP_EPOCHS = ()
    # Where WARMUP_ITERS is 0, the share of the run that warms up.
    cfg.SOLVER.WARMUP_SHARE = 0.0
    # Scale the momentum with the rate when that falls, as Caffe's SGD does.
    cfg.SOLVER.RESCALE_MOMENTUM = False
    # A checkpoint is written this often, as well as every CHECKPOINT_PERIOD steps.
    cfg.SOLVER.CHECKPOINT_MINUTES = 10.0
    cfg.SOLVER.CHECKPOINTS_KEPT = 2

    # Detectron2's defaults for these would drop negatives, swallow a short run, or not suit timm's weights.
    cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS = False
    cfg.DATALOADER.NUM_WORKERS = 4 if torch.cuda.is_available() else 0
    cfg.SOLVER.WARMUP_ITERS = 0
    cfg.SOLVER.STEPS = ()
    cfg.INPUT.FORMAT = "RGB"
    cfg.MODEL.PIXEL_MEAN = [123.675, 116.28, 103.53]
    cfg.MODEL.PIXEL_STD = [58.395, 57.12, 57.375]
    cfg.MODEL.BACKBONE.NAME = "build_timm_backbone"
    cfg.MODEL.DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
    cfg.SEED = 0


def flatten(node: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _coerce(value: Any, current: Any) -> Any:
    """`value` as the type of `current`, or a TypeError. Text stays text where text is wanted."""
    if isinstance(value, str) and not isinstance(current, str):
        with suppress(ValueError, SyntaxError):
            parsed = literal_eval(value.capitalize() if isinstance(current, bool) else value)
            value = parsed
    if isinstance(current, tuple | list):
        return type(current)(value if isinstance(value, tuple | list) else [value])
    if type(current) is float and type(value) is int:
        return float(value)
    if current is None or type(value) is type(current):
        return value
    raise TypeError


def apply_settings(cfg: CfgNode, settings: Mapping[str, Any], origin: object) -> None:
    """Set dotted keys, blaming `origin` for one that is unknown or of the wrong type."""
    known = dict(flatten(cfg))
    for key, value in settings.items():
        if key not in known:
            guesses = get_close_matches(key.upper(), known, n=1)
            raise UserError(f"{origin}: unknown config key {key}." + "".join(f" Did you mean {g}?" for g in guesses))
        *parents, leaf = key.split(".")
        node = cfg
        for parent in parents:
            node = node[parent]
        try:
            node[leaf] = _coerce(value, known[key])
        except TypeError:
            raise UserError(f"{origin}: {key} takes a value like {known[key]!r}, not {value!r}.") from None


def read_config_file(name_or_file: str) -> dict[str, Any]:
    """The dotted keys of a YAML file and its bases, or of a shipped config such as `boicr_vgg16`."""
    shipped = CONFIG_FOLDER / f"{name_or_file.removeprefix('configs/').removesuffix('.yaml')}.yaml"
    path = Path(name_or_file) if Path(name_or_file).is_file() else shipped
    if not path.is_file():
        names = ", ".join(sorted(file.stem for file in CONFIG_FOLDER.glob("*.yaml")))
        raise UserError(f"{name_or_file}: no such config file. Shipped configs include {names}.")
    with reading(path, "a config", 2**24):
        return dict(flatten(CfgNode.load_yaml_with_base(str(path), allow_unsafe=False)))


def apply_overrides(cfg: CfgNode, overrides: Sequence[str]) -> None:
    """Apply a command line's `KEY VALUE ...`."""
    if len(overrides) % 2:
        raise UserError(f"Config overrides come as KEY VALUE pairs, which this is not: {' '.join(overrides)}")
    settings = dict(zip(overrides[::2], overrides[1::2], strict=True))
    if "SOLVER.EPOCHS" in settings:
        cfg.SOLVER.MAX_ITER, cfg.SOLVER.ITER_RANGE = 0, (1, 10**9)
    apply_settings(cfg, settings, "command line")


def load_config(add_config: Callable[[CfgNode], None], name_or_file: str, overrides: Sequence[str] = ()) -> CfgNode:
    cfg = get_cfg()
    add_config(cfg)
    settings = read_config_file(name_or_file)
    if settings.get("WEAK.METHOD", cfg.WEAK.METHOD) != cfg.WEAK.METHOD:
        raise UserError(f"{name_or_file} is a config for the `{settings['WEAK.METHOD']}` command.")
    apply_settings(cfg, settings, name_or_file)
    apply_overrides(cfg, overrides)
    return cfg
