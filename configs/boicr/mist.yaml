# MIST (Ren et al. 2020), without Concrete DropBlock. One regressor follows the last agent; the paper gives each its own.
_BASE_: table1_row1.yaml
BOICR:
  MINER: top_share_apart
  REGRESS_BOXES: True
OUTPUT_DIR: output/boicr_mist
