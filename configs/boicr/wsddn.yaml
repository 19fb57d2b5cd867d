# The two-stream instance classifier alone.
_BASE_: ../boicr_vgg16.yaml
BOICR:
  AGENTS: 0
  DISTILLATION: False
OUTPUT_DIR: output/boicr_wsddn
