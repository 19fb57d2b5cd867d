# FDL on VGG19.
_BASE_: ../fdl_resnet50.yaml
MODEL:
  TIMM:
    NAME: vgg19.tv_in1k
OUTPUT_DIR: output/fdl_vgg19
