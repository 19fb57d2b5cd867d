# The laptop recipe: FDL's RPN and heads on a frozen DINOv2, which sees the regions in more detail than the whole.
_BASE_: fdl_resnet50.yaml
WEAK:
  PRECISION: fastest
  IMAGE_PER_THREAD: True
  LEARN_HELD_OUT: True
MODEL:
  BACKBONE:
    NAME: FrozenViT
    FREEZE_AT: 100  # All of it.
  TIMM:
    NAME: vit_small_patch14_reg4_dinov2.lvd142m
  ANCHOR_GENERATOR:
    SIZES: [[128], [192], [288]]
FDL:
  RESIZE: 224
  CROP: 224
  DETAIL: 2
  REGIONS: 5
  NMS_THRESH: 0.4
  RPN_CHANNELS: 32
  ATTENTION_PRIOR: 4.0
  CLASS_TOKEN: True
  WHITEN: True
  DROPOUT: 0.0
  MEAN_REGION_LOSS: True
  ATTENTION_MAP: foreground
  ATTENTION_THRESH: 0.55
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.004
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_SHARE: 0.1
  EPOCHS: 3.0
  ITER_RANGE: [100, 10000]
  STEP_EPOCHS: []
OUTPUT_DIR: output/fdl_dinov2_s
