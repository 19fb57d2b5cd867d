# The plain classifier: the baseline of table 4.
_BASE_: ../fdl_resnet50.yaml
FDL:
  REGIONS: 0
OUTPUT_DIR: output/fdl_baseline
