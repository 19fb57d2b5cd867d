# Stanford Cars, where the paper does best with three regions.
_BASE_: ../fdl_resnet50.yaml
DATASETS:
  TRAIN: ["stanford_cars:train"]
  TEST: ["stanford_cars:test"]
FDL:
  TOP_REGIONS: 3
OUTPUT_DIR: output/fdl_cars
