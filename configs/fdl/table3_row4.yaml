# Both ranking losses: the whole method.
_BASE_: ../fdl_resnet50.yaml
OUTPUT_DIR: output/fdl_table3_row4
