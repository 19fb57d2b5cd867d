# FDL on DenseNet-161.
_BASE_: ../fdl_resnet50.yaml
MODEL:
  TIMM:
    NAME: densenet161.tv_in1k
OUTPUT_DIR: output/fdl_densenet161
