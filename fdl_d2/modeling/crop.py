"""The network's square input. A `frame` is the box of the original image that it shows."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor

from weak_d2.data.mapper import Inputs
from weak_d2.utils.errors import UserError
from weak_d2.utils.seeds import seed_of


class SquareCrop:
    """Resizes to a square of `resize` and crops one of `side`, both at `detail` times that resolution."""

    @configurable
    def __init__(self, *, resize: int = 600, side: int = 448, detail: int = 1) -> None:
        if side > resize or detail < 1:
            raise UserError("FDL.CROP cannot exceed FDL.RESIZE, and FDL.DETAIL is 1 or more.")
        self.resize, self.side, self.detail = resize, side, detail

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {"resize": cfg.FDL.RESIZE, "side": cfg.FDL.CROP, "detail": cfg.FDL.DETAIL}

    def __call__(self, image: Tensor, inputs: Inputs, at_random: bool) -> tuple[Tensor, Tensor]:
        """The crop of a normalised image, without any `banner` at its foot, and its frame."""
        resized, side, rows = self.resize * self.detail, self.side * self.detail, image.shape[1]
        full_height, width = inputs.get("height", rows), inputs.get("width", image.shape[2])
        height = max(full_height - banner, 1) if (banner := inputs.get("banner")) else full_height
        image = image[:, : max(round(rows * height / full_height), 1)] if banner else image
        image = F.interpolate(image[None], resized, mode="bilinear", antialias=True)[0]
        slack = resized - side
        left, top = (
            np.random.default_rng(seed_of(inputs)).integers(slack + 1, size=2).tolist()
            if at_random
            else [slack // 2] * 2
        )
        frame = torch.tensor([left, top, left + side, top + side]) * torch.tensor([width, height] * 2) / resized
        return image[:, top : top + side, left : left + side], frame

    def without_detail(self, crops: Tensor) -> Tensor:
        return F.avg_pool2d(crops, self.detail) if self.detail > 1 else crops
