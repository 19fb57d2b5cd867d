# NTS-Net's 1,614 anchors: the paper's sizes times 2^(1/3) and 2^(2/3), and 192 itself.
_BASE_: ../fdl_resnet50.yaml
MODEL:
  ANCHOR_GENERATOR:
    SIZES: [[60.47621, 76.19525], [120.95242, 152.3905], [192, 241.90484, 304.781]]
    ASPECT_RATIOS: [[1.49925037, 1.0, 0.66666667]]  # Its 2:3 is 0.667.
OUTPUT_DIR: output/fdl_nts_anchors
