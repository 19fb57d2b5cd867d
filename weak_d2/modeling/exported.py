"""What an exported model does in place of its mapper."""

from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..ops.resampling import resize_pixels
from ..ops.sizes import Size, at_least, rounded_ratio


class Exported(nn.Module):
    """A model from an (H, W, 3) RGB image of bytes to the tensors of `output_names`."""

    output_names: tuple[str, ...]

    def __init__(self, cfg: CfgNode, model: Any) -> None:
        super().__init__()
        self.model, self.read_side, self.min_side = model, cfg.INPUT.READ_SIDE, cfg.INPUT.MIN_SIDE

    def choose_size(self, size: Size) -> Size:
        return size

    def pixels(self, image: Tensor) -> Tensor:
        """The mapper's (3, H, W) `image`."""
        longest = at_least(torch.sym_max(*image.shape[:2]), self.read_side)
        height, width = (at_least(rounded_ratio(side * self.read_side, longest), 1) for side in image.shape[:2])
        size = self.choose_size((at_least(height, self.min_side), at_least(width, self.min_side)))
        pixels = resize_pixels(resize_pixels(image.float(), (height, width)), size).permute(2, 0, 1)
        return pixels.flip(0) if self.model.input_format == "BGR" else pixels
