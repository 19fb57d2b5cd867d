"""Completing a config from its data and its backbone."""

import math
from collections.abc import Sequence
from functools import partial

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog

from ..config.defaults import PIXEL_MEAN, PIXEL_STD
from ..config.settings import Settings, editing
from ..data.catalog import register_datasets
from ..data.hold_out import HoldOut
from ..modeling.timm_models import pixel_statistics
from ..utils.errors import UserError
from .method import method_of

_TIMM_BACKBONES = ("build_timm_backbone", "build_dilated_vgg_backbone", "FrozenViT")


def _set_schedule(solver: CfgNode, images: int) -> None:
    if solver.IMS_PER_BATCH < 1 or (solver.MAX_ITER < 1 and solver.EPOCHS <= 0):
        raise UserError("SOLVER.IMS_PER_BATCH, and SOLVER.MAX_ITER or SOLVER.EPOCHS, must be above 0.")
    steps_per_epoch = images / solver.IMS_PER_BATCH
    if solver.MAX_ITER < 1:
        fewest, most = solver.ITER_RANGE
        solver.MAX_ITER = min(max(math.ceil(solver.EPOCHS * steps_per_epoch), fewest), most)
    solver.WARMUP_ITERS = solver.WARMUP_ITERS or round(solver.WARMUP_SHARE * solver.MAX_ITER)
    steps = solver.STEPS or sorted({math.ceil(epoch * steps_per_epoch) for epoch in solver.STEP_EPOCHS})
    solver.STEPS = tuple(step for step in steps if step < solver.MAX_ITER)


def set_pixel_statistics(cfg: CfgNode, stored: Settings | None = None) -> None:
    """Unless they are set, take those of the `stored` settings of the model's weights, or else the backbone's own."""
    model = cfg.MODEL
    if ([*model.PIXEL_MEAN], [*model.PIXEL_STD], cfg.INPUT.FORMAT) != (PIXEL_MEAN, PIXEL_STD, "RGB"):
        return
    if stored is not None:
        stored = {"MODEL.PIXEL_MEAN": PIXEL_MEAN, "MODEL.PIXEL_STD": PIXEL_STD} | stored
        with editing(cfg):
            model.PIXEL_MEAN, model.PIXEL_STD = stored["MODEL.PIXEL_MEAN"], stored["MODEL.PIXEL_STD"]
    elif model.BACKBONE.NAME in _TIMM_BACKBONES and (own := pixel_statistics(model.TIMM.NAME)):
        with editing(cfg):
            model.PIXEL_MEAN, model.PIXEL_STD = own


def register_for_model(cfg: CfgNode, known_classes: Sequence[str] = ()) -> None:
    """`register_data` without the pixel statistics. `known_classes` are kept if the data adds none to them."""
    method = method_of(cfg)
    classes = register_datasets(
        cfg.DATASETS.TRAIN,
        cfg.DATASETS.TEST,
        classes=[str(name) for name in cfg.WEAK.CLASSES],
        known_classes=known_classes,
        hold_out=HoldOut(cfg.WEAK.HOLD_OUT, cfg.WEAK.HOLD_OUT_BY),
        has_negatives=not method.one_tag_per_image,
        tags_as_boxes=method.tags_travel_as_boxes(cfg),
        amend=partial(method.amend_training_data, cfg),
    )
    with editing(cfg):
        cfg.WEAK.CLASSES, cfg.MODEL.ROI_HEADS.NUM_CLASSES = classes, len(classes)
        if cfg.DATASETS.TRAIN:
            _set_schedule(cfg.SOLVER, sum(len(DatasetCatalog.get(name)) for name in cfg.DATASETS.TRAIN))
            method.complete_config(cfg)


def register_data(cfg: CfgNode) -> None:
    """Register `DATASETS.TRAIN` and `DATASETS.TEST` under one list of classes, and complete `cfg`.

    That sets `WEAK.CLASSES` where it is empty, the class count, a schedule that was given in epochs, and, for a
    model that starts from a timm backbone, that backbone's pixel statistics.
    """
    register_for_model(cfg)
    if cfg.DATASETS.TRAIN and not cfg.MODEL.WEIGHTS:
        set_pixel_statistics(cfg)
