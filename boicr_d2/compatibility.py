"""Which configs Boosted-OICR can honour, and what the files of format 1 need added."""

from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY

from weak_d2.config.checks import (
    COUNT,
    MAX_SIDE,
    NOT_NEGATIVE,
    SHARE,
    Ranges,
    check_ranges,
    refuse_if_set,
    stock_defaults,
)
from weak_d2.config.settings import Settings
from weak_d2.utils.choices import choose
from weak_d2.utils.errors import UserError

from .modeling import Student
from .modeling.detection_model import DetectionModel

_SHARES = "KEEP_SCORE LAMBDA LAMBDA_IGN LAMBDA_MAX VOTER_IOU NESTED_DECAY NESTED_SHARE DROPOUT PATCHES.BACKGROUND_SHARE"
_RANGES: Ranges = {f"BOICR.{key}": SHARE for key in _SHARES.split()} | {
    "BOICR.AGENTS": (0, 100),
    "BOICR.L_B": (1e-6, 1e12),
    "BOICR.L_B_STEPS": COUNT,
    "BOICR.NEGATIVE_WEIGHT": NOT_NEGATIVE,
    "BOICR.SEARCH_SIDE": (1, 4096),
    "BOICR.PATCH_BOX_HEAD.DILATIONS": (1, 64),
    "BOICR.STUDENT.WIDTH": (1, 4096),
    "BOICR.STUDENT.DROPOUT": SHARE,
    "BOICR.STUDENT.TILE_PATCHES": (12, 120),
    "BOICR.STUDENT.CROP_PATCHES": COUNT,
    "BOICR.STUDENT.VIEW_PATCHES": NOT_NEGATIVE,
    "BOICR.STUDENT.TURNED_SHARE": SHARE,
    "BOICR.STUDENT.PERSON_SHARE": SHARE,
    "BOICR.STUDENT.SHORT_SHARE": (0.01, 1),
    "BOICR.STUDENT.FOLDS": (0, 20),
    "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": COUNT,
    "MODEL.ROI_HEADS.SCORE_THRESH_TEST": SHARE,
    "MODEL.ROI_HEADS.NMS_THRESH_TEST": SHARE,
    "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": (1, 64),
    "TEST.DETECTIONS_PER_IMAGE": (1, 10_000),
}
# Stock keys, or their beginnings, for which BoostedOICRHeads has keys of its own or no use.
_NOT_FOR_OUR_HEADS = (
    "MODEL.ROI_HEADS.IOU_",
    "MODEL.ROI_HEADS.POSITIVE_FRACTION",
    "MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_",
    "MODEL.ROI_BOX_HEAD.SMOOTH_L1_BETA",
    "MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO",
    "MODEL.ROI_BOX_HEAD.TRAIN_ON_PRED_BOXES",
    "MODEL.ROI_BOX_HEAD.USE_",
)
_FIXED_IN_OUR_HEADS = {"MODEL.ROI_HEADS.PROPOSAL_APPEND_GT": False, "MODEL.ROI_BOX_HEAD.POOLER_TYPE": "ROIPool"}


def check_boicr_config(cfg: CfgNode) -> None:
    check_ranges(cfg, _RANGES)
    model = cfg.MODEL
    if model.ROI_HEADS.NAME == "BoostedOICRHeads":
        refuse_if_set(cfg, _NOT_FOR_OUR_HEADS, "BoostedOICRHeads", _FIXED_IN_OUR_HEADS)
        if cfg.BOICR.PATCH_BOXES and cfg.BOICR.TEACHER == "TwoStreamTeacher":
            raise UserError("BOICR.PATCH_BOXES needs the maps of BOICR.TEACHER PatchTeacher.")
        if model.PROPOSAL_GENERATOR.NAME == "RPN":
            raise UserError("Detectron2's RPN learns from boxes, which BoostedOICRHeads is not given.")
    if not _is_a(cfg, DetectionModel):
        fixed = {"BOICR.CACHE_FEATURES": False, "BOICR.TILES": False, "DATASETS.TRAIN_BOXES": ()}
        refuse_if_set(cfg, ["TEST.AUG.ENABLED"], model.META_ARCHITECTURE, fixed)
    if is_student(cfg):
        refuse_if_set(cfg, ["TEST.AUG.ENABLED"], "the student", {"BOICR.TRAIN_ON_BOXES": False})
    else:
        check_ranges(cfg, {"INPUT.MAX_SIZE_TEST": (1, MAX_SIDE)})
        refuse_if_set(cfg, [], model.META_ARCHITECTURE, {"DATASETS.PSEUDO_BOXES": ""})


def _is_a(cfg: CfgNode, kind: type) -> bool:
    return issubclass(choose(META_ARCH_REGISTRY, "MODEL.META_ARCHITECTURE", cfg.MODEL.META_ARCHITECTURE), kind)


def is_student(cfg: CfgNode) -> bool:
    return _is_a(cfg, Student)


def upgrade_format_1(stored: Settings) -> Settings:
    """Its code had these values as constants, and ignored the stock keys."""
    settings: Settings = {
        "BOICR.ASSIGNER": "nearest_seed",
        "BOICR.AGENT_LOSS": "weighted_cross_entropy",
        "BOICR.L_B_STEPS": max(stored["SOLVER.MAX_ITER"], 1),
        "BOICR.VOTER_IOU": 0.5,
        "BOICR.NESTED_SHARE": 0.8,
        "BOICR.STRIP_SHARE": 0.2,
        "BOICR.PATCH_BOX_HEAD.WIDTH": 96,
        "BOICR.PATCH_BOX_HEAD.DILATIONS": [1, 2, 4],
        "BOICR.PATCH_BOX_HEAD.FIRST_REACH": 5.0,
        "BOICR.PATCH_BOX_HEAD.FULL_SUPPORT": 0.6,
        "BOICR.PATCH_BOX_HEAD.SUPPORT_POWER": 0.7,
        "BOICR.CLUSTER_MIN_CELLS": 2,
        "BOICR.SEARCH_MIN_SIDE": 0,
        "BOICR.STUDENT.CONFIG": "",
    }
    # The shipped configs have other values for these now.
    settings |= {key: stored[key] for key in ("BOICR.KEEP_SCORE", "MODEL.ROI_BOX_HEAD.POOLER_TYPE")}
    if stored["MODEL.ROI_HEADS.NAME"] == "BoostedOICRHeads":
        settings |= stock_defaults(_NOT_FOR_OUR_HEADS) | _FIXED_IN_OUR_HEADS
    if stored["MODEL.META_ARCHITECTURE"] == "GeneralizedRCNN":
        settings["TEST.AUG.ENABLED"] = False
    return settings
