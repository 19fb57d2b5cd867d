# The paper's last stage: Detectron2's own Fast R-CNN, trained on the output of `boicr label`.
_BASE_: ../boicr_vgg16.yaml
MODEL:
  META_ARCHITECTURE: GeneralizedRCNN
  PROPOSAL_GENERATOR:
    NAME: PrecomputedProposals  # The data layer supplies Selective Search's.
  ROI_HEADS:
    NAME: StandardROIHeads
    BATCH_SIZE_PER_IMAGE: 64
    PROPOSAL_APPEND_GT: True  # These are the pseudo-boxes.
  ROI_BOX_HEAD:
    SMOOTH_L1_BETA: 1.0
BOICR:
  TRAIN_ON_BOXES: True
DATASETS:
  TRAIN: ["output/pseudo_boxes"]
SOLVER:
  STEPS: [30000]
  MAX_ITER: 40000
TEST:
  AUG:
    ENABLED: False
OUTPUT_DIR: output/boicr_fast_rcnn
