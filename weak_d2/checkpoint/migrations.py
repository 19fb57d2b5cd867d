"""What keeps the files of earlier format versions working. Each method adds its own keys in `Method.upgrade`."""

from pathlib import Path

from ..config.checks import UNSUPPORTED, UNSUPPORTED_BY_LOADER, stock_defaults
from ..config.settings import Settings
from ..modeling.vit import ALL_FROZEN
from ..utils.errors import UserError

FORMAT_VERSION = 2
# Format 1 does not list the keys that a reader may lack: three that nothing reads, and those of Detectron2's main.
UNTOUCHED_IN_FORMAT_1 = [
    "BOICR.PATCHES.GAIN",
    "BOICR.PATCHES.SHARE_POWER",
    "BOICR.PATCHES.TOP_SHARE",
    "DATALOADER.REPEAT_SQRT",
    "FLOAT32_PRECISION",
    "MODEL.ROI_BOX_HEAD.FED_LOSS_FREQ_WEIGHT_POWER",
    "MODEL.ROI_BOX_HEAD.FED_LOSS_NUM_CLASSES",
    "MODEL.ROI_BOX_HEAD.USE_FED_LOSS",
    "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE",
    "SOLVER.BASE_LR_END",
    "SOLVER.NUM_DECAYS",
    "SOLVER.RESCALE_INTERVAL",
]


def check_version(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has format version {version}; this weak-d2 reads up to {FORMAT_VERSION}. Upgrade it.")


def upgrade_format_1(stored: Settings) -> Settings:
    """The settings under which today's code does what format 1's did with `stored`."""
    ignored_then = stock_defaults((*UNSUPPORTED, *UNSUPPORTED_BY_LOADER, "SOLVER.AMP", "SOLVER.REFERENCE_WORLD_SIZE"))
    derived_now = {key: stored[key] for key in ("MODEL.PIXEL_MEAN", "MODEL.PIXEL_STD", "WEAK.CLASSES")}
    new = {"INPUT.MIN_SIDE": 32, "WEAK.HOLD_OUT_BY": "name", "WEAK.LEARN_HELD_OUT": False}
    if stored["MODEL.BACKBONE.NAME"] == "FrozenViT":
        new["MODEL.BACKBONE.FREEZE_AT"] = ALL_FROZEN
    return ignored_then | derived_now | new | {"DATALOADER.FILTER_EMPTY_ANNOTATIONS": False}
