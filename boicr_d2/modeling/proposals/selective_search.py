"""OpenCV's Selective Search, repeatable and cached."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.structures import ImageList, Instances
from detectron2.utils import comm
from torch import nn
lazy from cv2.ximgproc import segmentation

from weak_d2.data.cache import Arrays, ImageCache
from weak_d2.data.images import ImageSource, read_image
from weak_d2.utils.errors import UserError
from weak_d2.utils.parallel import in_parallel

from .boxes import as_proposals


class Search:
    """It runs on the image shrunk to a long side of `side`, and drops boxes thinner than `min_side` there."""

    @configurable
    def __init__(self, *, side: int = 500, quality: bool = False, min_side: int = 0) -> None:
        self.side, self.quality, self.min_side = side, quality, min_side
        self.cache = ImageCache("selective-search", {"side": side, "quality": quality})

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        boicr = cfg.BOICR
        return {"side": boicr.SEARCH_SIDE, "quality": boicr.SEARCH_QUALITY, "min_side": boicr.SEARCH_MIN_SIDE}

    def _search(self, source: ImageSource) -> Arrays:
        image, size = read_image(source, self.side)
        try:
            search = segmentation.createSelectiveSearchSegmentation()
        except (ImportError, AttributeError) as error:
            raise UserError("Selective Search needs OpenCV's contrib build: opencv-contrib-python-headless.") from error
        search.setBaseImage(np.asarray(image)[:, :, ::-1].copy())
        (search.switchToSelectiveSearchQuality if self.quality else search.switchToSelectiveSearchFast)()
        boxes = np.unique(np.reshape(search.process(), (-1, 4)), axis=0)  # Sorts: OpenCV's order is random.
        boxes[:, 2:] += boxes[:, :2]
        return {"boxes": boxes, "scale": np.divide(size, image.size)}

    def _large_enough(self, found: Arrays) -> np.ndarray:
        sides = (found["boxes"][:, 2:] - found["boxes"][:, :2]).min(1)
        return (found["boxes"][sides >= min(self.min_side, sides.max())] * np.tile(found["scale"], 2)).astype(
            np.float32
        )

    def __call__(self, source: ImageSource) -> np.ndarray:
        """(R, 4) boxes in pixels of the full upright image."""
        return self._large_enough(self._search(source))

    def cached(self, file: str) -> np.ndarray:
        return self._large_enough(self.cache.get(file, lambda: self._search(file)))

    def fill_cache(self, files: list[str]) -> None:
        for _ in in_parallel(self.cached, self.cache.missing(files), "Selective Search"):
            pass
        comm.synchronize()


@PROPOSAL_GENERATOR_REGISTRY.register()
class SelectiveSearch(nn.Module):
    """For loaders that bring no proposals. It searches at every call; `DetectionMapper` does so once per image."""

    @configurable
    def __init__(
        self, *, search: Search, pixel_mean: Sequence[float], pixel_std: Sequence[float], input_format: str = "RGB"
    ) -> None:
        super().__init__()
        self.search, self.mean, self.std, self.is_bgr = search, [*pixel_mean], [*pixel_std], input_format == "BGR"

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: object) -> dict[str, Any]:
        pixels = {"pixel_mean": cfg.MODEL.PIXEL_MEAN, "pixel_std": cfg.MODEL.PIXEL_STD}
        return pixels | {"search": Search(cfg), "input_format": cfg.INPUT.FORMAT}

    def forward(
        self, images: ImageList, features: object, targets: object = None
    ) -> tuple[list[Instances], dict[str, Any]]:
        proposals = []
        for index, size in enumerate(images.image_sizes):
            pixels = images[index].cpu().permute(1, 2, 0) * torch.tensor(self.std) + torch.tensor(self.mean)
            pixels = (pixels.flip(2) if self.is_bgr else pixels).round().clamp(0, 255).byte()
            proposals.append(as_proposals(self.search(pixels.numpy()), size).to(images.device))
        return proposals, {}
