# The solver of the authors' program, restated for a mean gradient.
_BASE_: ../boicr_vgg16.yaml
BOICR:
  L_B_STEPS: 25000
SOLVER:
  IMS_PER_BATCH: 4
  BASE_LR: 0.002
  WEIGHT_DECAY: 0.000125
  STEPS: [17500]
  MAX_ITER: 25000
  RESCALE_MOMENTUM: True
  WARMUP_ITERS: 500
  WARMUP_FACTOR: 0.3333333333
OUTPUT_DIR: output/boicr_authors_solver
