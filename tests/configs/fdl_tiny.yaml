_BASE_: ../../configs/fdl_resnet50.yaml
WEAK:
  GALLERY_SIZE: 2
MODEL:
  DEVICE: cpu
  PIXEL_STD: [58.4, 57.1, 57.4]
  TIMM:
    NAME: test_efficientnet_gn
    WEIGHTS: random
    OUTPUT_STRIDE: 8  # A smaller map would give many anchors equal scores.
FDL:
  RESIZE: 72
  CROP: 64
  REGION_SIZE: 32
  RPN_CHANNELS: 8
SOLVER:
  IMS_PER_BATCH: 2
  MAX_ITER: 4
  STEPS: [3]
