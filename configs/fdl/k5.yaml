# Figure 3: K = 5.
_BASE_: ../fdl_resnet50.yaml
FDL:
  TOP_REGIONS: 5
OUTPUT_DIR: output/fdl_k5
