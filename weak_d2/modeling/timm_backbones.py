"""timm's networks as Detectron2 backbones. Each has one output, the map named `FEATURES`."""

from typing import Any

import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from timm.layers.norm_act import freeze_batch_norm_2d
from torch import Tensor, nn

from ..utils.errors import UserError
from .timm_models import create_timm_model

FEATURES = "features"


class TimmBackbone(Backbone):
    def __init__(self, network: nn.Module, channels: int, stride: int) -> None:
        super().__init__()
        self.network, self.channels, self.stride = network, channels, stride

    def output_shape(self) -> dict[str, ShapeSpec]:
        return {FEATURES: ShapeSpec(channels=self.channels, stride=self.stride)}

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {FEATURES: self.network(images)}


class LastStage(nn.Module):
    """The last map of a timm feature extractor, as (N, C, H, W), from images of any size."""

    def __init__(self, stages: Any) -> None:
        super().__init__()
        self.stages = stages
        self.stride = stages.feature_info.reduction()[-1]
        self.channels_come_last = getattr(stages, "output_fmt", None) == "NHWC"
        settings = stages.pretrained_cfg
        self.fixed_size = settings["input_size"][1:] if settings.get("fixed_input_size") else None

    def forward(self, images: Tensor) -> Tensor:
        grid = [-(-side // self.stride) for side in images.shape[2:]]
        if self.fixed_size:
            images = F.interpolate(images, self.fixed_size, mode="bilinear")
        last = self.stages(images)[-1]
        last = last.permute(0, 3, 1, 2) if self.channels_come_last else last
        return F.interpolate(last, grid, mode="bilinear") if self.fixed_size else last


def _freeze_up_to(stages: nn.Module, last: str) -> None:
    modules = list(stages.named_modules())
    last = last.replace(".", "_")  # timm flattens the names of nested stages.
    end = next((i for i, (name, _) in enumerate(modules) if name.replace(".", "_").endswith(last)), 0)
    for _, module in modules[1:end]:
        for parameter in module.parameters(recurse=False):
            parameter.requires_grad_(False)
    modules[end][1].requires_grad_(False)


def timm_backbone(
    *, name: str, weights: str = "pretrained", freeze_at: int = 0, freeze_norm: bool = False, output_stride: int = 0
) -> TimmBackbone:
    """Any timm network. `freeze_at` freezes the stem (1) and the stages after it (2, 3, ...)."""
    options = {"output_stride": output_stride} if output_stride else {}
    stages = create_timm_model(name, weights, features_only=True, **options)
    if frozen := stages.feature_info.module_name()[: max(freeze_at, 0)]:
        _freeze_up_to(stages, frozen[-1])
    network = LastStage(freeze_batch_norm_2d(stages) if freeze_norm else stages)
    return TimmBackbone(network, stages.feature_info.channels()[-1], network.stride)


def dilated_vgg(
    *, name: str, weights: str = "pretrained", freeze_at: int = 2, freeze_norm: bool = True
) -> TimmBackbone:
    """VGG without pool4 and pool5, and with conv5 dilated by 2. `freeze_at` 2 freezes conv1 and conv2."""
    if not name.startswith("vgg"):
        raise UserError(f"build_dilated_vgg_backbone needs a VGG, not {name}. build_timm_backbone takes any network.")
    layers, block = nn.Sequential(), 1
    for layer in create_timm_model(name, weights).features:
        if isinstance(layer, nn.MaxPool2d):
            block += 1
            if block > 4:
                continue
        elif isinstance(layer, nn.Conv2d):
            channels = layer.out_channels
            layer.dilation = layer.padding = (2, 2) if block == 5 else (1, 1)
        layers.append(layer.requires_grad_(block > freeze_at))
    return TimmBackbone(freeze_batch_norm_2d(layers) if freeze_norm else layers, channels, 8)


def timm_keywords(cfg: CfgNode) -> dict[str, Any]:
    return {"name": cfg.MODEL.TIMM.NAME, "weights": cfg.MODEL.TIMM.WEIGHTS, "freeze_at": cfg.MODEL.BACKBONE.FREEZE_AT}


@BACKBONE_REGISTRY.register()
def build_timm_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> TimmBackbone:
    timm = cfg.MODEL.TIMM
    return timm_backbone(**timm_keywords(cfg), freeze_norm=timm.FREEZE_NORM, output_stride=timm.OUTPUT_STRIDE)


@BACKBONE_REGISTRY.register()
def build_dilated_vgg_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> TimmBackbone:
    return dilated_vgg(**timm_keywords(cfg), freeze_norm=cfg.MODEL.TIMM.FREEZE_NORM)
