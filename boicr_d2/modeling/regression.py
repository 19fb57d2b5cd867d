from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling.box_regression import Box2BoxTransform
from torch import Tensor, nn

from .extra_heads import EXTRA_HEAD_REGISTRY, ExtraHead, HeadOutputs, Supervision


@EXTRA_HEAD_REGISTRY.register()
class BoxRegressor(ExtraHead):
    """Moves each proposal towards the last agent's seed that it follows. One set of offsets serves all classes."""

    name = "regressor"

    @configurable
    def __init__(self, *, box_width: int, offset_weights: Sequence[float] = (10, 10, 5, 5)) -> None:
        super().__init__()
        self.offsets, self.transform = nn.Linear(box_width, 4), Box2BoxTransform(tuple(offset_weights))
        nn.init.zeros_(self.offsets.weight)
        nn.init.zeros_(self.offsets.bias)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec], box_width: int) -> dict[str, Any]:
        return {"box_width": box_width, "offset_weights": cfg.MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS}

    def _offsets_to(self, boxes: Tensor, wanted: Tensor) -> Tensor:
        """`get_deltas`, without its check of the boxes, which waits for a GPU."""
        sides, wanted_sides = (each[:, 2:] - each[:, :2] for each in (boxes, wanted))
        shifts = (wanted[:, :2] + wanted_sides / 2 - (boxes[:, :2] + sides / 2)) / sides
        columns = torch.cat([shifts, (wanted_sides / sides).log()], 1).unbind(1)
        return torch.stack([each * weight for each, weight in zip(columns, self.transform.weights, strict=True)], 1)

    def losses(
        self, outputs: HeadOutputs, boxes: Tensor, scores: Tensor, supervision: Supervision
    ) -> dict[str, Tensor]:
        """Weighted and averaged as eq. 5 is, over the positives."""
        seeds, targets = supervision.seeds[-1], supervision.targets[-1]
        wanted = self._offsets_to(boxes, seeds.gt_boxes.tensor[targets.matched_idxs] if len(seeds) else boxes)
        errors = F.smooth_l1_loss(self.offsets(outputs.vectors).float(), wanted, reduction="none", beta=0.5).sum(1)
        return {"loss_boxes": (errors * targets.weights * (targets.gt_classes < scores.shape[1])).mean()}

    def refine(self, outputs: HeadOutputs, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        return self.transform.apply_deltas(self.offsets(outputs.vectors), boxes), scores
