# Pair-wise filtration only.
_BASE_: ../fdl_resnet50.yaml
FDL:
  LOSS_WEIGHTS:
    POINT: 0.0
OUTPUT_DIR: output/fdl_table3_row2
