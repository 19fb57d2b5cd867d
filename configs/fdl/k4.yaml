# Figure 3: K = 4.
_BASE_: ../fdl_resnet50.yaml
FDL:
  TOP_REGIONS: 4
OUTPUT_DIR: output/fdl_k4
