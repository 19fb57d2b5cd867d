# A fourth agent in place of distillation.
_BASE_: ../boicr_vgg16.yaml
BOICR:
  AGENTS: 4
  DISTILLATION: False
OUTPUT_DIR: output/boicr_table1_row5
