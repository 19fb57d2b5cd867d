# VGG16 for little data and small scales, where the two streams find only parts: the patch teacher gives the
# seeds, and the trunk is frozen and cached. fc6, fc7, the agents and the solver are the paper's.
_BASE_: ../boicr_vgg16.yaml
MODEL:
  BACKBONE:
    FREEZE_AT: 5
  PROPOSAL_GENERATOR:
    MIN_SIZE: 20
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 400
BOICR:
  CACHE_FEATURES: True
  TEACHER: PatchTeacher
  PATCHES:
    BACKGROUND_SHARE: 0.0
  ANCHOR_TO_TEACHER: True
  ADAPTIVE_LAMBDA: False
  ADAPTIVE_LAMBDA_IGN: False
  KEEP_SCORE: 0.03  # Its scores are products of two, and seldom pass 0.1.
  TIDY_LABELS: True
INPUT:
  MIN_SIZE_TEST: 400
  MAX_SIZE_TEST: 400
SOLVER:
  MAX_ITER: 250
  STEPS: [200]
TEST:
  AUG:
    ENABLED: False
OUTPUT_DIR: output/boicr_vgg16_patches
