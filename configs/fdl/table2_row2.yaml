# With filtration, without distillation.
_BASE_: ../fdl_resnet50.yaml
FDL:
  LOSS_WEIGHTS:
    DISTILLATION: 0.0
OUTPUT_DIR: output/fdl_table2_row2
