"""timm's networks as Detectron2 backbones. Each has one output, the map named `FEATURES`."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from timm.layers.norm_act import freeze_batch_norm_2d
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .errors import UserError, reading
from .fast.winograd import use_winograd

FEATURES = "features"


class SkipInitialisation(TorchFunctionMode):
    """Leaves weights unset instead of drawing them, for a model whose every weight is about to be loaded."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in ("normal_", "uniform_", "kaiming_uniform_", "erfinv_"):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))


def create_timm_model(cfg: CfgNode, **options: Any) -> Any:
    """The network that `MODEL.TIMM` names, with its weights."""
    name, weights = cfg.MODEL.TIMM.NAME, cfg.MODEL.TIMM.WEIGHTS
    if ":" in name or not timm.is_model(name):
        raise UserError(f"MODEL.TIMM.NAME: timm has no model {name!r}. `timm.list_models()` lists them.")
    if weights == "random":
        return timm.create_model(name, **options)
    is_file = weights != "pretrained"
    with SkipInitialisation(), reading(Path(weights), f"weights for {name}") if is_file else nullcontext():
        try:
            overlay = {"file": weights} if is_file else None
            return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
        except Exception as error:
            if is_file:
                raise
            reason = str(error).partition("\n")[0]
            raise UserError(
                f"Cannot get pretrained weights for {name} ({reason}). MODEL.TIMM.WEIGHTS can name a local file."
            ) from error


class TimmBackbone(Backbone):
    def __init__(self, network: nn.Module, channels: int, stride: int) -> None:
        super().__init__()
        use_winograd(network)
        self.network = network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.channels, self.stride = channels, stride

    def output_shape(self) -> dict[str, ShapeSpec]:
        return {FEATURES: ShapeSpec(channels=self.channels, stride=self.stride)}

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {FEATURES: self.network(images.contiguous(memory_format=torch.channels_last))}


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


@BACKBONE_REGISTRY.register()
def build_timm_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> TimmBackbone:
    """Any timm network. `FREEZE_AT` freezes the stem (1) and the stages after it (2, 3, ...)."""
    stride = cfg.MODEL.TIMM.OUTPUT_STRIDE
    stages = create_timm_model(cfg, features_only=True, **({"output_stride": stride} if stride else {}))
    if frozen_stages := stages.feature_info.module_name()[: cfg.MODEL.BACKBONE.FREEZE_AT]:
        # timm flattens the names of nested stages.
        last = frozen_stages[-1].replace(".", "_")
        modules = list(stages.named_modules())
        end = next((i for i, (name, _) in enumerate(modules) if name.replace(".", "_").endswith(last)), 0)
        for _, module in modules[1:end]:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)
        modules[end][1].requires_grad_(False)
    if cfg.MODEL.TIMM.FREEZE_NORM:
        stages = freeze_batch_norm_2d(stages)
    network = LastStage(stages)
    return TimmBackbone(network, stages.feature_info.channels()[-1], network.stride)


@BACKBONE_REGISTRY.register()
def build_dilated_vgg_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> TimmBackbone:
    """VGG without pool4 and pool5, and with conv5 dilated by 2. `FREEZE_AT` 2 freezes conv1 and conv2."""
    layers, block = nn.Sequential(), 1
    for layer in create_timm_model(cfg).features:
        if isinstance(layer, nn.MaxPool2d):
            block += 1
            if block > 4:
                continue
        elif isinstance(layer, nn.Conv2d):
            channels = layer.out_channels
            layer.dilation = layer.padding = (2, 2) if block == 5 else (1, 1)
        layers.append(layer.requires_grad_(block > cfg.MODEL.BACKBONE.FREEZE_AT))
    return TimmBackbone(freeze_batch_norm_2d(layers) if cfg.MODEL.TIMM.FREEZE_NORM else layers, channels, 8)
