"""Test-time augmentation: an image at several scales, and mirrored."""

from dataclasses import dataclass

import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor

from weak_d2.data.mapper import MIN_SIDE


@dataclass(frozen=True)
class View:
    source: tuple[int, ...]  # height, width
    size: tuple[int, ...]
    mirrored: bool

    def of_image(self, image: Tensor) -> Tensor:
        if self.size != self.source:
            image = F.interpolate(image[None], self.size, mode="bilinear", antialias=True)[0]
        return image.flip(2) if self.mirrored else image

    def of_boxes(self, boxes: Tensor) -> Tensor:
        return self._mirror(boxes * self._scale(boxes))

    def undo(self, boxes: Tensor) -> Tensor:
        return self._mirror(boxes) / self._scale(boxes)

    def _scale(self, boxes: Tensor) -> Tensor:
        return boxes.new_tensor([self.size[1] / self.source[1], self.size[0] / self.source[0]] * 2)

    def _mirror(self, boxes: Tensor) -> Tensor:
        if not self.mirrored:
            return boxes
        mirrored = boxes.clone()
        mirrored[:, 0::2] = self.size[1] - boxes[:, [2, 0]]
        return mirrored


def list_views(source: tuple[int, ...], settings: CfgNode | None) -> list[View]:
    """The views that `TEST.AUG` asks for, or just the image as it is."""
    if settings is None:
        return [View(source, source, False)]
    scales = [min(side / min(source), settings.MAX_SIZE / max(source)) for side in settings.MIN_SIZES]
    sizes = [tuple(max(int(side * scale + 0.5), MIN_SIDE) for side in source) for scale in scales]
    return [View(source, size, mirrored) for size in sizes for mirrored in (False, True)[: 1 + settings.FLIP]]
