# The laptop recipe on ViT-B: about three times the backbone's time, and twice the cache.
_BASE_: boicr_dinov2_s.yaml
MODEL:
  TIMM:
    NAME: vit_base_patch14_reg4_dinov2.lvd142m
OUTPUT_DIR: output/boicr_dinov2_b
