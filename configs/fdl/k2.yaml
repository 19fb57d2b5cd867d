# Figure 3: K = 2.
_BASE_: ../fdl_resnet50.yaml
FDL:
  TOP_REGIONS: 2
OUTPUT_DIR: output/fdl_k2
