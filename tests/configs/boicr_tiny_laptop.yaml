_BASE_: ../../configs/boicr_dinov2_s.yaml
WEAK:
  GALLERY_SIZE: 1
MODEL:
  DEVICE: cpu
  TIMM:
    NAME: test_vit
    WEIGHTS: random
INPUT:
  MAX_SIZE_TEST: 128
SOLVER:
  IMS_PER_BATCH: 2
  MAX_ITER: 3
