# The paper's recipe on another timm CNN, with two new layers in place of fc6 and fc7. Not tuned.
_BASE_: ../boicr_vgg16.yaml
MODEL:
  BACKBONE:
    NAME: build_timm_backbone
  TIMM:
    NAME: resnet50.tv_in1k
    OUTPUT_STRIDE: 16
  ROI_BOX_HEAD:
    NAME: FastRCNNConvFCHead
    NUM_FC: 2
    FC_DIM: 1024
OUTPUT_DIR: output/boicr_resnet50
