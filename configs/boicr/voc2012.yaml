# The paper's recipe on VOC 2012. Its test labels are not public: send the result files to the VOC server.
_BASE_: ../boicr_vgg16.yaml
BOICR:
  L_B_STEPS: 90000
DATASETS:
  TRAIN: ["VOC2012:trainval"]
  TEST: ["VOC2012:test"]
SOLVER:
  STEPS: [60000]
  MAX_ITER: 90000
OUTPUT_DIR: output/boicr_voc2012
