# The laptop recipe for accuracy: ViT-B, with three times the backbone's time and twice the cache, and patch boxes.
_BASE_: boicr_dinov2_s.yaml
MODEL:
  TIMM:
    NAME: vit_base_patch14_reg4_dinov2.lvd142m
BOICR:
  PATCH_BOXES: True
  PATCHES:  # Its maps come out narrower than ViT-S's, and leak less into the background.
    SCALE: 16.0
    MAP_POWER: 0.95
    BACKGROUND_WEIGHT: 1.5
OUTPUT_DIR: output/boicr_dinov2_b
