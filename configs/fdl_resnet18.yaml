# For a CPU: the paper's model at half its input size on ResNet-18, with AdamW and a short schedule.
_BASE_: fdl_resnet50.yaml
WEAK:
  PRECISION: fastest
MODEL:
  BACKBONE:
    FREEZE_AT: 3
  TIMM:
    NAME: resnet18.a1_in1k
    FREEZE_NORM: True
FDL:
  RESIZE: 256
  CROP: 224
  REGION_SIZE: 192  # Near the size that the backbone was pretrained at. At 112 the regions add little.
SOLVER:
  OPTIMIZER: AdamW
  BASE_LR: 0.0003
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_SHARE: 0.067
  EPOCHS: 12.0
  ITER_RANGE: [150, 10000]
  STEP_EPOCHS: []
OUTPUT_DIR: output/fdl_resnet18
