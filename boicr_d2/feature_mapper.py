"""The data layer for a frozen backbone: each image's features and proposals are computed once, and kept on disk."""

import hashlib
import logging
import shutil
from functools import cached_property
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import transforms as T
from detectron2.utils import comm

from weak_d2.cache import Arrays, ImageCache, cache_root
from weak_d2.data.dataset import Record
from weak_d2.data.mapper import Inputs
from weak_d2.errors import UserError
from weak_d2.parallel import in_parallel, in_turn, runs_image_per_thread
from weak_d2.precision import autocast, uses_bfloat16
from weak_d2.seeds import seeded_by

from .mapper import DetectionMapper
from .proposals.boxes import as_proposals

logger = logging.getLogger(__name__)


class _ResizeToPatches(T.Augmentation):
    """The long side becomes `side`, and both sides whole numbers of patches."""

    def __init__(self, side: int, patch: int) -> None:
        self.side, self.patch = side, patch

    def get_transform(self, image: np.ndarray) -> T.Transform:
        size = image.shape[:2]
        patches = (max(round(each * (self.side / self.patch) / max(size)), 3) for each in size)
        return T.ResizeTransform(*size, *(count * self.patch for count in patches))


class FeatureMapper(DetectionMapper):
    """Gives `features` and `proposals` in place of `image`, from one view. Training mirrors them at random."""

    def __init__(self, cfg: CfgNode, model: Any, is_train: bool) -> None:
        if any(weight.requires_grad for weight in model.backbone.parameters()):
            raise UserError("BOICR.CACHE_FEATURES needs a wholly frozen backbone.")
        self.cfg, self.model = cfg, model
        self.mirrors = is_train and cfg.INPUT.RANDOM_FLIP == "horizontal"
        super().__init__(cfg, model, is_train)

    def build_augmentations(self, cfg: CfgNode, is_train: bool) -> list[T.Augmentation]:
        return [_ResizeToPatches(cfg.INPUT.MAX_SIZE_TEST, max(self.model.backbone.size_divisibility, 1))]

    @cached_property
    def cache(self) -> ImageCache:
        cfg, weights = self.cfg, hashlib.sha256()
        for tensor in self.model.backbone.state_dict().values():
            weights.update(tensor.cpu().contiguous().numpy())
        settings = {
            "backbone": [
                cfg.MODEL.BACKBONE.NAME,
                cfg.MODEL.TIMM.NAME,
                cfg.MODEL.TIMM.OUTPUT_STRIDE,
                weights.hexdigest(),
            ],
            "pixels": [cfg.INPUT.FORMAT, cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD, uses_bfloat16(cfg)],
            "size": [cfg.INPUT.READ_SIDE, cfg.INPUT.MAX_SIZE_TEST],
            "proposals": [
                cfg.MODEL.PROPOSAL_GENERATOR.NAME,
                cfg.BOICR.CLUSTER_POWERS,
                cfg.BOICR.SEARCH_SIDE,
                cfg.BOICR.SEARCH_QUALITY,
            ],
        }
        return ImageCache("features", settings)

    @torch.no_grad()
    def _compute(self, file: str) -> Arrays:
        inputs = self.map_image(file, {"file_name": file})
        with autocast(self.cfg):
            features = self.model.features_of(inputs["image"])
        proposals = inputs["proposals"] if "proposals" in inputs else self.model.propose(inputs["image"], features)
        arrays = {name: values[0].permute(1, 2, 0).half().cpu().numpy() for name, values in features.items()}
        sizes = np.array([inputs["image"].shape[1:], (inputs["height"], inputs["width"])])
        return arrays | {"boxes": proposals.proposal_boxes.tensor.cpu().numpy(), "sizes": sizes}

    def _load(self, file: str) -> Arrays:
        return self.cache.get(file, lambda: self._compute(file))

    def _store(self, file: str) -> int:
        """Returns the entry's size in bytes."""
        return sum(array.nbytes for array in self._load(file).values())

    def fill_caches(self, records: list[Record]) -> None:
        super().fill_caches(records)
        missing = self.cache.missing([record["file_name"] for record in records])
        # On the same number of threads however few are missing, so that a resumed run has the very same features.
        run = in_parallel if runs_image_per_thread(self.cfg) else in_turn
        if missing:
            images = len(missing) * comm.get_world_size()
            needed = images * sum(run(self._store, missing[:1]))
            message = f"The features of {images} images will take about {needed / 1e6:,.0f} MB in {cache_root()}."
            if needed > shutil.disk_usage(self.cache.folder).free:
                raise UserError(f"{message} That disk has too little room; $WEAK_D2_CACHE can name another folder.")
            logger.info("%s `boicr cache --clear` frees it.", message)
        for _ in run(self._store, missing[1:], "Features"):
            pass
        comm.synchronize()

    def __call__(self, record: Record) -> Inputs:
        arrays = dict(self._load(record["file_name"]))
        boxes, (size, (height, width)) = arrays.pop("boxes"), arrays.pop("sizes").tolist()
        inputs = {key: value for key, value in record.items() if key != "annotations"}
        if "proposal_boxes" in inputs:
            boxes = inputs.pop("proposal_boxes") * ([size[1] / width, size[0] / height] * 2)
        maps = {name: torch.from_numpy(values) for name, values in arrays.items()}
        with seeded_by(record):
            mirrored = self.mirrors and np.random.rand() < 0.5
        if mirrored:
            boxes = T.HFlipTransform(size[1]).apply_box(boxes)
            maps = {name: values.flip(1) for name, values in maps.items()}
        features = {name: values.permute(2, 0, 1)[None] for name, values in maps.items()}
        return inputs | {
            "features": features,
            "proposals": as_proposals(boxes, tuple(size)),
            "height": height,
            "width": width,
        }
