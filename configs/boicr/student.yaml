# The laptop recipe's last stage: a dense detector that learns from DATASETS.TRAIN_BOXES and DATASETS.PSEUDO_BOXES.
# `boicr train` lays this file's own keys over its teacher's config.
_BASE_: ../boicr_dinov2_s.yaml
MODEL:
  META_ARCHITECTURE: Student
  ROI_HEADS:
    SCORE_THRESH_TEST: 0.01
    NMS_THRESH_TEST: 0.5
BOICR:
  VOTER_IOU: 0.6
  KEEP_SCORE: 0.35
INPUT:
  MAX_SIZE_TEST: 0  # From the sizes of the boxes.
SOLVER:
  OPTIMIZER: Muon
  IMS_PER_BATCH: 4
  BASE_LR: 0.003
  WEIGHT_DECAY_BIAS: 0.0
  WARMUP_SHARE: 0.06
  EPOCHS: 8.0
  ITER_RANGE: [800, 3000]
  CLIP_GRADIENTS:
    ENABLED: True
    CLIP_TYPE: norm
OUTPUT_DIR: output/boicr_student
