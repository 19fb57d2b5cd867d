"""The data layer for a frozen backbone: each image's features and proposals are computed once, and kept on disk."""

import hashlib
import logging
import shutil
from functools import cached_property
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import transforms as T
from detectron2.utils import comm

from weak_d2.config.settings import flatten
from weak_d2.data.cache import Arrays, ImageCache, cache_root
from weak_d2.data.dataset import Record
from weak_d2.data.mapper import Inputs, Size
from weak_d2.utils.errors import UserError
from weak_d2.utils.runtime import Runtime

from ..modeling.proposals.boxes import as_proposals
from .mapper import DetectionMapper

logger = logging.getLogger(__name__)
# What a cached entry depends on, besides the image, the precision and the weights.
_CACHE_KEYS = (
    "MODEL.BACKBONE.NAME",
    "MODEL.TIMM.NAME",
    "MODEL.TIMM.OUTPUT_STRIDE",
    "MODEL.PIXEL_",
    "MODEL.PROPOSAL_GENERATOR.NAME",
    "INPUT.FORMAT",
    "INPUT.READ_SIDE",
    "INPUT.MIN_SIDE",
    "INPUT.MAX_SIZE_TEST",
    "BOICR.CLUSTER_",
    "BOICR.SEARCH_",
)


class FeatureMapper(DetectionMapper):
    """Once it is prepared, it gives `features` and `proposals` in place of `image`, from one view.

    The long side of that is `long_side`, and both are whole numbers of patches. Training flips the maps at random.
    """

    needs_model = True

    @configurable
    def __init__(self, *, long_side: int, runtime: Runtime, cache_key: Any, **shared: Any) -> None:
        """Without a `cache_key`, it only sizes the images."""
        super().__init__(**shared)
        self.long_side, self.runtime, self.cache_key = long_side, runtime, cache_key
        self.model: Any = None

    @classmethod
    def from_config(cls, cfg: CfgNode, is_train: bool = True) -> dict[str, Any]:
        key = {key: value for key, value in flatten(cfg).items() if key.startswith(_CACHE_KEYS)}
        return super().from_config(cfg, is_train) | {
            "long_side": cfg.INPUT.MAX_SIZE_TEST,
            "runtime": Runtime.from_config(cfg),
            "cache_key": key if is_train or not cfg.TEST.AUG.ENABLED else None,
        }

    def choose_size(self, size: Size, random: np.random.RandomState) -> Size:
        patch = max(self.model.backbone.size_divisibility, 1) if self.model else 1
        height, width = (max(round(each * (self.long_side / patch) / max(size)), 3) * patch for each in size)
        return height, width

    @cached_property
    def cache(self) -> ImageCache:
        weights = hashlib.sha256()
        for tensor in self.model.backbone.state_dict().values():
            weights.update(tensor.cpu().contiguous().numpy())
        return ImageCache("features", [self.cache_key, self.runtime.bfloat16, weights.hexdigest()])

    @torch.no_grad()
    def _compute(self, file: str) -> Arrays:
        inputs = self.map_image(file, {"file_name": file, "seed": 0}, flips=False)
        with self.runtime.autocast():
            features = self.model.features_of(inputs["image"])
        proposals = inputs["proposals"] if "proposals" in inputs else self.model.propose(inputs["image"], features)[0]
        arrays = {name: values[0].permute(1, 2, 0).half().cpu().numpy() for name, values in features.items()}
        sizes = np.array([inputs["image"].shape[1:], (inputs["height"], inputs["width"])])
        return arrays | {"boxes": proposals.proposal_boxes.tensor.cpu().numpy(), "sizes": sizes}

    def _load(self, file: str) -> Arrays:
        return self.cache.get(file, lambda: self._compute(file))

    def _store(self, file: str) -> int:
        """Returns the entry's size in bytes."""
        return sum(array.nbytes for array in self._load(file).values())

    def prepare(self, model: Any, records: list[Record]) -> None:
        fixed_parts = filter(None, (model.backbone, model.proposal_generator))
        if any(weight.requires_grad for part in fixed_parts for weight in part.parameters()):
            raise UserError(
                "BOICR.CACHE_FEATURES needs a wholly frozen backbone, and proposals that do not learn. "
                "Set MODEL.BACKBONE.FREEZE_AT 100, or BOICR.CACHE_FEATURES False."
            )
        super().prepare(model, records)
        self.model = model
        if self.cache_key and records:
            self._fill_cache(self.cache.missing([record["file_name"] for record in records]))

    def _fill_cache(self, missing: list[str]) -> None:
        # On the same number of threads however few are missing, so that a resumed run has the very same features.
        if missing:
            images = len(missing) * comm.get_world_size()
            needed = images * sum(self.runtime.map(self._store, missing[:1]))
            message = f"The features of {images} images will take about {needed / 1e6:,.0f} MB in {cache_root()}."
            if needed > shutil.disk_usage(self.cache.folder).free:
                raise UserError(f"{message} That disk has too little room; $WEAK_D2_CACHE can name another folder.")
            logger.info("%s `boicr cache --clear` frees it.", message)
        for _ in self.runtime.map(self._store, missing[1:], "Features"):
            pass
        comm.synchronize()

    def __call__(self, record: Record) -> Inputs:
        if not (self.model and self.cache_key):
            return super().__call__(record)
        arrays = dict(self._load(record["file_name"]))
        boxes, (size, (height, width)) = arrays.pop("boxes"), arrays.pop("sizes").tolist()
        inputs = {key: value for key, value in record.items() if key != "annotations"}
        if "proposal_boxes" in inputs:
            boxes = inputs.pop("proposal_boxes") * ([size[1] / width, size[0] / height] * 2)
        flip = self.choose_flip(size, self.random_for(record))
        axes = [] if isinstance(flip, T.NoOpTransform) or self.flip_axis is None else [self.flip_axis]
        maps = {
            name: torch.from_numpy(each).flip(axes) if axes else torch.from_numpy(each) for name, each in arrays.items()
        }
        return inputs | {
            "features": {name: values.permute(2, 0, 1)[None] for name, values in maps.items()},
            "proposals": as_proposals(flip.apply_box(boxes), tuple(size)),
            "picture": lambda: self.map_image(record["file_name"], record, flips=False)["image"].flip(
                [a + 1 for a in axes]
            ),
            "height": height,
            "width": width,
        }
