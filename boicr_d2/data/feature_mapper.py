"""The data layer for a frozen backbone: each image's features and proposals are computed once, and kept on disk."""

import hashlib
import logging
import shutil
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import transforms as T
from detectron2.utils import comm
from torch import Tensor

from weak_d2.config.settings import flatten
from weak_d2.data.cache import Arrays, ImageCache, cache_root
from weak_d2.data.dataset import Record
from weak_d2.data.mapper import Inputs
from weak_d2.ops.sizes import Size
from weak_d2.utils.errors import UserError
from weak_d2.utils.runtime import Runtime

from ..modeling.patches import whole_patches
from ..modeling.proposals.boxes import as_proposals
from .mapper import DetectionMapper

logger = logging.getLogger(__name__)
BYTES_WORTH_A_NOTE = 10**8
# What a cached entry depends on, besides the image, the precision and the weights.
_FEATURE_KEYS = (
    "MODEL.BACKBONE.NAME",
    "MODEL.TIMM.NAME",
    "MODEL.TIMM.OUTPUT_STRIDE",
    "MODEL.PIXEL_",
    "INPUT.FORMAT",
    "INPUT.READ_SIDE",
    "INPUT.MIN_SIDE",
    "INPUT.MAX_SIZE_TEST",
)
_PROPOSAL_KEYS = ("MODEL.PROPOSAL_GENERATOR.NAME", "BOICR.CLUSTER_", "BOICR.SEARCH_")


def _settings(cfg: CfgNode, keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key, value in flatten(cfg).items() if key.startswith(keys)}


def as_maps(arrays: Arrays) -> dict[str, Tensor]:
    """From the cache's (H, W, D) to a backbone's (1, D, H, W)."""
    return {name: torch.from_numpy(each).permute(2, 0, 1)[None] for name, each in arrays.items()}


class FeatureMapper(DetectionMapper):
    """Once it is prepared, it gives `features` in place of `image`, from one view.

    The long side of that is `long_side`, and both are whole numbers of patches.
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
        caches = cfg.BOICR.CACHE_FEATURES and (is_train or not cfg.TEST.AUG.ENABLED)
        return super().from_config(cfg, is_train) | {
            "long_side": cfg.INPUT.MAX_SIZE_TEST,
            "runtime": Runtime.from_config(cfg),
            "cache_key": _settings(cfg, _FEATURE_KEYS) if caches else None,
        }

    @property
    def patch(self) -> int:
        return max(self.model.backbone.size_divisibility, 1) if self.model else 1

    def choose_size(self, size: Size, random: np.random.RandomState) -> Size:
        return whole_patches(size, self.long_side, self.patch)

    @cached_property
    def cache(self) -> ImageCache:
        weights = hashlib.sha256()
        for tensor in self.model.backbone.state_dict().values():
            weights.update(tensor.cpu().contiguous().numpy())
        maps = list(self.model.backbone.output_shape())
        return ImageCache("features", [self.cache_key, self.runtime.bfloat16, weights.hexdigest(), maps])

    def plain_view(self, file: str) -> Inputs:
        return self.map_image(file, {"file_name": file, "seed": 0}, flips=False)

    @torch.no_grad()
    def compute_features(self, image: Tensor) -> Arrays:
        with self.runtime.autocast():
            features = self.model.features_of(image)
        return {name: values[0].permute(1, 2, 0).half().cpu().numpy() for name, values in features.items()}

    def load_features(self, file: str, view: Callable[[], Inputs]) -> Arrays:
        """The maps, and the `sizes` of the view and of the original."""

        def compute() -> Arrays:
            inputs = view()
            sizes = np.array([inputs["image"].shape[1:], (inputs["height"], inputs["width"])])
            return self.compute_features(inputs["image"]) | {"sizes": sizes}

        return dict(self.cache.get(file, compute))

    def load(self, file: str) -> Arrays:
        return self.load_features(file, partial(self.plain_view, file))

    def missing(self, records: list[Record]) -> list[Callable[[], Arrays]]:
        """This process's share of what the cache lacks, as the calls that store it."""
        return [partial(self.load, file) for file in self.cache.missing([each["file_name"] for each in records])]

    def prepare(self, model: Any, records: list[Record]) -> None:
        fixed_parts = filter(None, (model.backbone, getattr(model, "proposal_generator", None)))
        if self.cache_key and any(weight.requires_grad for part in fixed_parts for weight in part.parameters()):
            raise UserError(
                "BOICR.CACHE_FEATURES needs a wholly frozen backbone, and proposals that do not learn. "
                "Set MODEL.BACKBONE.FREEZE_AT 100, or BOICR.CACHE_FEATURES False."
            )
        super().prepare(model, records)
        self.model = model
        if self.cache_key and records:
            self._fill_cache(self.missing(records))

    def _fill_cache(self, missing: Sequence[Callable[[], Arrays]]) -> None:
        def store(load: Callable[[], Arrays]) -> int:
            return sum(array.nbytes for array in load().values())

        # On the same number of threads however few are missing, so that a resumed run has the very same features.
        if missing:
            images = len(missing) * comm.get_world_size()
            needed = images * sum(self.runtime.map(store, missing[:1]))
            message = f"The features of {images} images will take about {needed / 1e6:,.0f} MB in {cache_root()}."
            if needed > shutil.disk_usage(self.cache.folder).free:
                raise UserError(f"{message} That disk has too little room; $WEAK_D2_CACHE can name another folder.")
            if needed > BYTES_WORTH_A_NOTE:
                logger.info("%s `boicr cache --clear` frees it.", message)
        for _ in self.runtime.map(store, missing[1:], "Features"):
            pass
        comm.synchronize()

    def __call__(self, record: Record) -> Inputs:
        if not (self.model and self.cache_key):
            return super().__call__(record)
        arrays = self.load(record["file_name"])
        size, (height, width) = arrays.pop("sizes").tolist()
        inputs = {key: value for key, value in record.items() if key != "annotations"}
        return self.with_features(inputs | {"height": height, "width": width}, arrays, tuple(size))

    def with_features(self, inputs: Inputs, arrays: Arrays, size: Size) -> Inputs:
        return inputs | {"features": as_maps(arrays)}


class TeacherMapper(FeatureMapper):
    """It gives `proposals` too. Training flips the maps at random."""

    @configurable
    def __init__(self, *, proposal_key: Any, **shared: Any) -> None:
        super().__init__(**shared)
        self.proposal_key = proposal_key

    @classmethod
    def from_config(cls, cfg: CfgNode, is_train: bool = True) -> dict[str, Any]:
        return super().from_config(cfg, is_train) | {"proposal_key": _settings(cfg, _PROPOSAL_KEYS)}

    @cached_property
    def proposal_cache(self) -> ImageCache:
        return ImageCache("proposals", [self.cache.folder.name, self.proposal_key])

    def load(self, file: str) -> Arrays:
        view = cache(partial(self.plain_view, file))
        arrays = self.load_features(file, view)

        @torch.no_grad()
        def propose() -> Arrays:
            if (proposals := view().get("proposals")) is None:
                maps = as_maps({name: each for name, each in arrays.items() if name != "sizes"})
                proposals = self.model.propose(
                    view()["image"], {k: v.to(self.model.device).float() for k, v in maps.items()}
                )[0]
            return {"boxes": proposals.proposal_boxes.tensor.cpu().numpy()}

        return arrays | self.proposal_cache.get(file, propose)

    def missing(self, records: list[Record]) -> list[Callable[[], Arrays]]:
        files = [record["file_name"] for record in records]
        return [
            partial(self.load, f) for f in dict.fromkeys(self.cache.missing(files) + self.proposal_cache.missing(files))
        ]

    def with_features(self, inputs: Inputs, arrays: Arrays, size: Size) -> Inputs:
        boxes = arrays.pop("boxes")
        if "proposal_boxes" in inputs:
            boxes = inputs.pop("proposal_boxes") * ([size[1] / inputs["width"], size[0] / inputs["height"]] * 2)
        flip = self.choose_flip(size, self.random_for(inputs))
        axes = [] if isinstance(flip, T.NoOpTransform) or self.flip_axis is None else [self.flip_axis - 2]
        resize = T.ResizeTransform(inputs["height"], inputs["width"], *size)
        return (
            inputs
            | self.seeds(inputs, T.TransformList([resize, flip]), size)
            | {
                "features": {name: maps.flip(axes) if axes else maps for name, maps in as_maps(arrays).items()},
                "proposals": as_proposals(flip.apply_box(boxes), size),
                "picture": lambda: self.plain_view(inputs["file_name"])["image"].flip(axes),
            }
        )
