# Neither ranking loss.
_BASE_: table2_row3.yaml
OUTPUT_DIR: output/fdl_table3_row1
