"""Which configs FDL can honour, and what the files of format 1 need added."""

from detectron2.config import CfgNode

from weak_d2.config.checks import MAX_SIDE, NOT_NEGATIVE, SHARE, Ranges, check_ranges, refuse_if_set, stock_defaults
from weak_d2.config.settings import Settings
from weak_d2.utils.errors import UserError

_RANGES: Ranges = {
    **dict.fromkeys(
        ("FDL.RESIZE", "FDL.CROP", "FDL.REGION_SIZE", "FDL.MASK_SIDE", "FDL.ATTENTION_SIDE"), (1, MAX_SIDE)
    ),
    **dict.fromkeys(("FDL.NMS_THRESH", "FDL.DROPOUT", "FDL.ATTENTION_THRESH", "FDL.MIN_SCORE"), SHARE),
    "FDL.DETAIL": (1, 8),
    "FDL.REGIONS": (0, 64),
    "FDL.RPN_GRID": (1, 32),
    "FDL.ATTENTION_PRIOR": NOT_NEGATIVE,
    "FDL.TEMPERATURE": (1e-6, 1e6),
}
# Stock keys, or their beginnings, for which FDL has keys of its own or no use.
_NOT_FOR_FDL = (
    "TEST.AUG.ENABLED",
    "MODEL.RPN.",
    "MODEL.ANCHOR_GENERATOR.NAME",
    "MODEL.LOAD_PROPOSALS",
    "DATASETS.PROPOSAL",
)


def check_fdl_config(cfg: CfgNode) -> None:
    check_ranges(cfg, _RANGES)
    refuse_if_set(cfg, _NOT_FOR_FDL, "FDL")
    if cfg.FDL.RESIZE * cfg.FDL.DETAIL > MAX_SIDE:
        raise UserError(f"FDL.RESIZE times FDL.DETAIL cannot exceed {MAX_SIDE}.")


def upgrade_format_1(stored: Settings) -> Settings:
    """Its code had these values as constants, and ignored the stock keys."""
    ignored = {key: value for key, value in stock_defaults(_NOT_FOR_FDL).items() if key in stored}
    return ignored | {"FDL.RPN_GRID": 14, "FDL.MASK_SIDE": 224, "FDL.ATTENTION_SIDE": 32}
