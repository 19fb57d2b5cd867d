"""VGG16, DINOv2 and ResNet-50 with their real layouts and few weights, registered in timm."""

from timm.models import register_model
from timm.models._builder import build_model_with_cfg
from timm.models.resnet import Bottleneck, ResNet
from timm.models.vgg import VGG, cfgs
from timm.models.vision_transformer import VisionTransformer
from torch import nn


@register_model
def vgg16_thin(pretrained=False, **options):
    layers = [each if each == "M" else each // 32 for each in cfgs["vgg16"]]
    network = build_model_with_cfg(VGG, "vgg16_thin", pretrained, model_cfg=layers, mlp_ratio=1 / 64, **options)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):  # timm's own start would leave all boxes with the same score.
            nn.init.kaiming_normal_(layer.weight)
    return network


@register_model
def vit_thin(pretrained=False, **options):
    dinov2 = {"patch_size": 14, "img_size": 70, "reg_tokens": 4, "no_embed_class": True, "init_values": 0.5}
    return build_model_with_cfg(
        VisionTransformer, "vit_thin", pretrained, embed_dim=16, depth=2, num_heads=2, **dinov2, **options
    )


@register_model
def resnet_thin(pretrained=False, **options):
    shape = {"block": Bottleneck, "layers": (1, 1, 1, 1), "channels": (4, 4, 4, 8)}
    return build_model_with_cfg(ResNet, "resnet_thin", pretrained, **shape, **options)
