"""A vector for each proposal: modules `(features, boxes (R, 4)) -> (R, width)`, for one image.

Each is built from `(cfg, input_shape)`.
"""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_BOX_HEAD_REGISTRY, build_box_head
from detectron2.utils.registry import Registry
from torch import Tensor, nn
from torchvision.ops import RoIPool

from weak_d2.modeling.timm_models import create_timm_model
from weak_d2.ops.roi_pool import snap_to_grid
from weak_d2.utils.choices import choose
from weak_d2.utils.errors import UserError

from .patches import PATCHES, patch_shape
from .region_means import inner_grid, outer_strips, region_means, to_cells

BOX_FEATURES_REGISTRY = Registry("BOX_FEATURES")


@ROI_BOX_HEAD_REGISTRY.register()
class VGGHead(nn.Sequential):
    """The pretrained fc6 and fc7, without dropout. A smaller `width` keeps their first units only."""

    @configurable
    def __init__(self, *, input_shape: ShapeSpec, name: str, weights: str = "pretrained", width: int = 4096) -> None:
        super().__init__()
        if not name.startswith("vgg") or input_shape.height != 7:
            raise UserError("VGGHead needs a VGG pooled to 7x7. See configs/boicr/resnet50.yaml for other networks.")
        classifier, inputs = create_timm_model(name, weights).pre_logits, input_shape.channels * 7 * 7
        if width > classifier.fc1.out_channels:
            raise UserError(f"MODEL.ROI_BOX_HEAD.FC_DIM cannot exceed the {classifier.fc1.out_channels} of {name}.")
        for layer_name, pretrained in (("fc6", classifier.fc1), ("fc7", classifier.fc2)):
            layer = nn.Linear(inputs, width, device="meta")
            layer.weight = nn.Parameter(pretrained.weight.detach().flatten(1)[:width, :inputs].contiguous())
            layer.bias = nn.Parameter(pretrained.bias.detach()[:width])
            self.add_module(layer_name, layer)
            self.add_module(f"{layer_name}_relu", nn.ReLU(inplace=True))
            inputs = width
        self.output_shape = ShapeSpec(channels=width)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        timm, width = cfg.MODEL.TIMM, cfg.MODEL.ROI_BOX_HEAD.FC_DIM
        return {"input_shape": input_shape, "name": timm.NAME, "weights": timm.WEIGHTS, "width": width}

    def forward(self, pooled: Tensor) -> Tensor:
        return super().forward(pooled.flatten(1))


class BoxFeatures(nn.Module):
    width: int

    def find_distinct(self, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Indices of the boxes that this module can tell apart, and each box's place among those."""
        every = torch.arange(len(boxes), device=boxes.device)
        return every, every


@BOX_FEATURES_REGISTRY.register()
class PooledBoxFeatures(BoxFeatures):
    """RoIPool, then the `MODEL.ROI_BOX_HEAD`."""

    @configurable
    def __init__(self, *, in_feature: str, head: Any, bins: int, stride: int) -> None:
        super().__init__()
        self.in_feature, self.pool, self.head = in_feature, RoIPool(bins, 1 / stride), head
        self.width = head.output_shape.channels

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        in_feature = cfg.MODEL.ROI_HEADS.IN_FEATURES[0]
        shape = input_shape[in_feature]
        bins = cfg.MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION
        choose(ROI_BOX_HEAD_REGISTRY, "MODEL.ROI_BOX_HEAD.NAME", cfg.MODEL.ROI_BOX_HEAD.NAME)
        head = build_box_head(cfg, ShapeSpec(channels=shape.channels, height=bins, width=bins))
        return {"in_feature": in_feature, "head": head, "bins": bins, "stride": shape.stride}

    def find_distinct(self, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Boxes with the same corners on the feature grid pool alike. The first of each kind stands for it."""
        cells = snap_to_grid(boxes, self.pool.spatial_scale)
        keys = (cells * boxes.new_tensor([1, 2**15, 2**30, 2**45], dtype=torch.long)).sum(1)
        kinds, places = keys.unique(return_inverse=True)
        every = torch.arange(len(boxes), device=boxes.device)
        return torch.empty_like(kinds).scatter_reduce(0, places, every, "amin", include_self=False), places

    def forward(self, features: dict[str, Tensor], boxes: Tensor) -> Tensor:
        return self.head(self.pool(features[self.in_feature], [boxes]))


@BOX_FEATURES_REGISTRY.register()
class ContextBoxFeatures(BoxFeatures):
    """Means of projected patches in a grid in the box and four strips round it, and its shape, through one layer."""

    reads_patches = True

    @configurable
    def __init__(
        self, *, patches: ShapeSpec, channels: int, bins: int, width: int, dropout: float, strip_share: float
    ) -> None:
        super().__init__()
        self.stride, self.bins, self.width, self.strip_share = patches.stride, bins, width, strip_share
        self.dropout = nn.Dropout(dropout)
        self.projection = nn.Linear(patches.channels, channels)
        self.hidden = nn.Linear((bins**2 + 4) * channels, width)
        self.from_geometry = nn.Linear(6, width)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        head = cfg.MODEL.ROI_BOX_HEAD
        return {
            "patches": patch_shape(input_shape, cfg.MODEL.ROI_HEADS.IN_FEATURES),
            "channels": head.CONV_DIM,
            "bins": head.POOLER_RESOLUTION,
            "width": head.FC_DIM,
            "dropout": cfg.BOICR.DROPOUT,
            "strip_share": cfg.BOICR.STRIP_SHARE,
        }

    def forward(self, features: dict[str, Tensor], boxes: Tensor) -> Tensor:
        patches = self.dropout(F.gelu(self.projection(features[PATCHES])))
        cells = to_cells(boxes, self.stride)
        regions = torch.cat([inner_grid(cells, self.bins), outer_strips(cells, self.strip_share)], dim=1)
        appearance = self.hidden(region_means(patches, regions).flatten(1))
        return F.relu(appearance + self.from_geometry(_geometry(cells, *patches.shape[:2])))


def _geometry(cells: Tensor, height: int, width: int) -> Tensor:
    """(R, 6): each box's log sides, about zero for a third of the image, and the image's edges that it touches."""
    sides = ((cells[:, 2:] - cells[:, :2]) * (3 / max(height, width))).log()
    return torch.cat([sides, cells[:, :2] <= 0, cells[:, 2:3] >= width, cells[:, 3:] >= height], dim=1)
