# Classification losses only.
_BASE_: ../fdl_resnet50.yaml
FDL:
  LOSS_WEIGHTS:
    PAIR: 0.0
    POINT: 0.0
    DISTILLATION: 0.0
OUTPUT_DIR: output/fdl_table2_row1
