# PCL (Tang et al. 2018): graph-based cluster centres as seeds, and the loss on each cluster as a bag.
_BASE_: table1_row1.yaml
BOICR:
  MINER: graph_centres
  AGENT_LOSS: cluster_cross_entropy
OUTPUT_DIR: output/boicr_pcl
