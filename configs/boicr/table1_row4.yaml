# The whole method.
_BASE_: ../boicr_vgg16.yaml
OUTPUT_DIR: output/boicr_table1_row4
