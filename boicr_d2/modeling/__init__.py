"""The detector: the meta-architecture, the ROI heads, and the parts that the heads are made of."""
