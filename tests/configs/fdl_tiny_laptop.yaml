_BASE_: ../../configs/fdl_dinov2_s.yaml
WEAK:
  GALLERY_SIZE: 1
MODEL:
  DEVICE: cpu
  TIMM:
    NAME: test_vit
    WEIGHTS: random
FDL:
  REGION_SIZE: 32
SOLVER:
  IMS_PER_BATCH: 2
  MAX_ITER: 3
