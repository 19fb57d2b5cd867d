"""A vector for each proposal: modules `(features, boxes (R, 4)) -> (R, width)`, for one image."""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_BOX_HEAD_REGISTRY, build_box_head
from detectron2.utils.registry import Registry
from torch import Tensor, nn

from weak_d2.backbones import create_timm_model
from weak_d2.choices import choose
from weak_d2.errors import UserError
from weak_d2.fast.roi_pool import roi_pool, snap_to_grid
from weak_d2.fast.sparse_linear import SparseInputLinear

from .region_means import inner_grid, normalised_patches, outer_strips, region_means, to_cells

BOX_FEATURES_REGISTRY = Registry("BOX_FEATURES")


@ROI_BOX_HEAD_REGISTRY.register()
class VGGHead(nn.Sequential):
    """The pretrained fc6 and fc7, without dropout. A smaller `FC_DIM` keeps their first units only."""

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec) -> None:
        super().__init__()
        if not cfg.MODEL.TIMM.NAME.startswith("vgg") or input_shape.height != 7:
            raise UserError("VGGHead needs a VGG pooled to 7x7. See configs/boicr/resnet50.yaml for other networks.")
        classifier = create_timm_model(cfg).pre_logits
        width, inputs = cfg.MODEL.ROI_BOX_HEAD.FC_DIM, input_shape.channels * 7 * 7
        for name, pretrained in (("fc6", classifier.fc1), ("fc7", classifier.fc2)):
            layer = SparseInputLinear(inputs, width, device="meta")
            layer.weight = nn.Parameter(pretrained.weight.detach().flatten(1)[:width, :inputs].contiguous())
            layer.bias = nn.Parameter(pretrained.bias.detach()[:width])
            self.add_module(name, layer)
            self.add_module(f"{name}_relu", nn.ReLU(inplace=True))
            inputs = width
        self.output_shape = ShapeSpec(channels=width)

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
        self.in_feature, self.head, self.bins, self.stride = in_feature, head, bins, stride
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
        keys = (snap_to_grid(boxes, self.stride) * boxes.new_tensor([1, 2**15, 2**30, 2**45], dtype=torch.long)).sum(1)
        kinds, places = keys.unique(return_inverse=True)
        every = torch.arange(len(boxes), device=boxes.device)
        return torch.empty_like(kinds).scatter_reduce(0, places, every, "amin", include_self=False), places

    def forward(self, features: dict[str, Tensor], boxes: Tensor) -> Tensor:
        return self.head(roi_pool(features[self.in_feature], boxes, self.bins, self.stride))


@BOX_FEATURES_REGISTRY.register()
class ContextBoxFeatures(BoxFeatures):
    """Means of projected patches in a grid in the box and four strips round it, and its shape, through one layer."""

    def __init__(self, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> None:
        super().__init__()
        head, self.in_features = cfg.MODEL.ROI_BOX_HEAD, cfg.MODEL.ROI_HEADS.IN_FEATURES
        self.stride = input_shape[self.in_features[0]].stride
        self.bins, self.width = head.POOLER_RESOLUTION, head.FC_DIM
        self.dropout = nn.Dropout(cfg.BOICR.DROPOUT)
        self.projection = nn.Linear(sum(input_shape[name].channels for name in self.in_features), head.CONV_DIM)
        self.hidden = nn.Linear((self.bins**2 + 4) * head.CONV_DIM, self.width)
        self.from_geometry = nn.Linear(6, self.width)

    def forward(self, features: dict[str, Tensor], boxes: Tensor) -> Tensor:
        patches = self.dropout(F.gelu(self.projection(normalised_patches(features, self.in_features))))
        cells = to_cells(boxes, self.stride)
        regions = torch.cat([inner_grid(cells, self.bins), outer_strips(cells)], dim=1)
        appearance = self.hidden(region_means(patches, regions).flatten(1))
        return F.relu(appearance + self.from_geometry(_geometry(cells, *patches.shape[:2])))


def _geometry(cells: Tensor, height: int, width: int) -> Tensor:
    """(R, 6): each box's log sides, about zero for a third of the image, and the image's edges that it touches."""
    sides = ((cells[:, 2:] - cells[:, :2]) * (3 / max(height, width))).log()
    return torch.cat([sides, cells[:, :2] <= 0, cells[:, 2:3] >= width, cells[:, 3:] >= height], dim=1)
