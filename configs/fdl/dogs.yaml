# Stanford Dogs.
_BASE_: ../fdl_resnet50.yaml
DATASETS:
  TRAIN: ["stanford_dogs:train"]
  TEST: ["stanford_dogs:test"]
OUTPUT_DIR: output/fdl_dogs
