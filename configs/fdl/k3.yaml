# Figure 3: K = 3.
_BASE_: ../fdl_resnet50.yaml
FDL:
  TOP_REGIONS: 3
OUTPUT_DIR: output/fdl_k3
