# Adaptive lambda and lambda_ign, no distillation.
_BASE_: ../boicr_vgg16.yaml
BOICR:
  DISTILLATION: False
OUTPUT_DIR: output/boicr_table1_row3
