# The laptop recipe: Boosted-OICR's heads on the cached features of a frozen DINOv2.
VERSION: 2
WEAK:
  METHOD: boicr
  PRECISION: fastest
  IMAGE_PER_THREAD: True
  LEARN_HELD_OUT: True
  REVIEW_TRAINING_TAGS: True
MODEL:
  BACKBONE:
    NAME: FrozenViT
    FREEZE_AT: 100  # All of it.
  TIMM:
    NAME: vit_small_patch14_reg4_dinov2.lvd142m
  PROPOSAL_GENERATOR:
    NAME: FeatureClusters
  ROI_HEADS:
    IN_FEATURES: [features, keys]
    SCORE_THRESH_TEST: 0.0001
    NMS_THRESH_TEST: 0.45
  ROI_BOX_HEAD:
    CONV_DIM: 48
    POOLER_RESOLUTION: 3
    FC_DIM: 192
BOICR:
  CACHE_FEATURES: True
  BOX_FEATURES: ContextBoxFeatures
  TEACHER: PatchTeacher
  MINER: several_seeds
  BALANCE_SEEDS: True
  REGRESS_BOXES: True
  ANCHOR_TO_TEACHER: True
  ADAPTIVE_LAMBDA: False
  ADAPTIVE_LAMBDA_IGN: False
  LAMBDA: 0.55
  LAMBDA_IGN: 0.05
  NEGATIVE_WEIGHT: 0.2
  DROPOUT: 0.2
  BOX_VOTING: True
  NESTED_DECAY: 0.8
  KEEP_SCORE: 0.2
  STUDENT:
    CONFIG: boicr/student
DATASETS:
  TRAIN: ["VOC2007:train"]
  TEST: ["VOC2007:val"]
DATALOADER:
  NUM_WORKERS: 0  # There is nothing to decode.
INPUT:
  READ_SIDE: 1000
  MAX_SIZE_TEST: 560
  # These serve mappers that cache no features.
  MIN_SIZE_TRAIN: [560]
  MAX_SIZE_TRAIN: 560
  MIN_SIZE_TEST: 560
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 8
  BASE_LR: 0.002
  WEIGHT_DECAY: 0.05
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_SHARE: 0.03
  MAX_ITER: 0
  EPOCHS: 4.0
  ITER_RANGE: [500, 10000]
OUTPUT_DIR: output/boicr_dinov2_s
