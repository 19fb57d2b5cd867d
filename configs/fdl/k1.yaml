# Figure 3: K = 1.
_BASE_: ../fdl_resnet50.yaml
FDL:
  TOP_REGIONS: 1
OUTPUT_DIR: output/fdl_k1
