"""Backbones, and what the meta-architectures share. Importing this registers the backbones."""

from .acceleration import accelerate
from .timm_backbones import TimmBackbone
from .vit import FrozenViT

__all__ = ["FrozenViT", "TimmBackbone", "accelerate"]
