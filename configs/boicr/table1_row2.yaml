# Adaptive lambda only.
_BASE_: ../boicr_vgg16.yaml
BOICR:
  ADAPTIVE_LAMBDA_IGN: False
  DISTILLATION: False
OUTPUT_DIR: output/boicr_table1_row2
