# FDL as the paper trains it on CUB-200-2011. The paper gives no length; 200 epochs is our choice.
VERSION: 2
WEAK:
  METHOD: fdl
MODEL:
  TIMM:
    NAME: resnet50.tv_in1k
DATASETS:
  TRAIN: ["CUB_200_2011:train"]
  TEST: ["CUB_200_2011:test"]
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.001
  WEIGHT_DECAY: 0.0001
  WEIGHT_DECAY_NORM: 0.0001
  WEIGHT_DECAY_BIAS: 0.0001
  MAX_ITER: 0
  EPOCHS: 200.0
  STEP_EPOCHS: [80, 160]
OUTPUT_DIR: output/fdl_resnet50
