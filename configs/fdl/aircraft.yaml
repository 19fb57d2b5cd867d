# FGVC-Aircraft, by variant.
_BASE_: ../fdl_resnet50.yaml
DATASETS:
  TRAIN: ["fgvc-aircraft-2013b:trainval"]
  TEST: ["fgvc-aircraft-2013b:test"]
OUTPUT_DIR: output/fdl_aircraft
