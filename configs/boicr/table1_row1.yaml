# OICR: lambda fixed at 0.5, nothing ignored, no distillation.
_BASE_: ../boicr_vgg16.yaml
BOICR:
  ADAPTIVE_LAMBDA: False
  ADAPTIVE_LAMBDA_IGN: False
  DISTILLATION: False
OUTPUT_DIR: output/boicr_table1_row1
