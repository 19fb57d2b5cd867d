"""OpenCV's Selective Search, repeatable and cached."""

from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.structures import ImageList, Instances
from detectron2.utils import comm
from torch import nn

from weak_d2.cache import ImageCache
from weak_d2.errors import UserError
from weak_d2.images import ImageSource, read_image
from weak_d2.parallel import in_parallel

from .boxes import as_proposals


def _new_search() -> Any:
    try:
        from cv2.ximgproc import segmentation  # noqa: PLC0415  (only this recipe needs OpenCV)
    except ImportError as error:
        raise UserError(
            "Selective Search needs OpenCV's contrib build: conda-forge's py-opencv, or opencv-contrib-python-headless."
        ) from error
    return segmentation.createSelectiveSearchSegmentation()


class Search:
    def __init__(self, cfg: CfgNode) -> None:
        self.side, self.quality = cfg.BOICR.SEARCH_SIDE, cfg.BOICR.SEARCH_QUALITY
        self.cache = ImageCache("selective-search", {"side": self.side, "quality": self.quality})

    def __call__(self, source: ImageSource) -> np.ndarray:
        """(R, 4) boxes in pixels of the full upright image."""
        image, size = read_image(source, self.side)
        search = _new_search()
        search.setBaseImage(np.asarray(image)[:, :, ::-1].copy())
        (search.switchToSelectiveSearchQuality if self.quality else search.switchToSelectiveSearchFast)()
        boxes = np.unique(np.reshape(search.process(), (-1, 4)), axis=0)  # Sorts: OpenCV's order is random.
        boxes[:, 2:] += boxes[:, :2]
        return (boxes * np.tile(np.divide(size, image.size), 2)).astype(np.float32)

    def cached(self, file: str) -> np.ndarray:
        return self.cache.get(file, lambda: {"boxes": self(file)})["boxes"]

    def fill_cache(self, files: list[str]) -> None:
        for _ in in_parallel(self.cached, self.cache.missing(files), "Selective Search"):
            pass
        comm.synchronize()


@PROPOSAL_GENERATOR_REGISTRY.register()
class SelectiveSearch(nn.Module):
    """For loaders that bring no proposals. It searches at every call; `DetectionMapper` does so once per image."""

    def __init__(self, cfg: CfgNode, input_shape: object) -> None:
        super().__init__()
        self.search = Search(cfg)
        self.mean, self.std, self.is_bgr = cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD, cfg.INPUT.FORMAT == "BGR"

    def forward(
        self, images: ImageList, features: object, targets: object = None
    ) -> tuple[list[Instances], dict[str, Any]]:
        proposals = []
        for index, size in enumerate(images.image_sizes):
            pixels = images[index].cpu().permute(1, 2, 0) * torch.tensor(self.std) + torch.tensor(self.mean)
            pixels = (pixels.flip(2) if self.is_bgr else pixels).round().clamp(0, 255).byte()
            proposals.append(as_proposals(self.search(pixels.numpy()), size).to(images.device))
        return proposals, {}
