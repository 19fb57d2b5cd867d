import torch.nn.functional as F
from detectron2.modeling.box_regression import Box2BoxTransform
from torch import Tensor, nn

from .mining import Supervision


class BoxRegressor(nn.Module):
    """Moves each proposal towards the seed that it follows. One set of offsets serves all classes."""

    def __init__(self, box_width: int, weights: tuple[float, ...]) -> None:
        super().__init__()
        self.offsets, self.transform = nn.Linear(box_width, 4), Box2BoxTransform(weights)
        nn.init.zeros_(self.offsets.weight)
        nn.init.zeros_(self.offsets.bias)

    def forward(self, vectors: Tensor, boxes: Tensor) -> Tensor:
        return self.transform.apply_deltas(self.offsets(vectors), boxes)

    def loss(self, vectors: Tensor, boxes: Tensor, supervision: Supervision, background: int) -> Tensor:
        """Weighted and averaged as eq. 5 is, over the positives."""
        targets = self.transform.get_deltas(boxes, supervision.seed_boxes)
        errors = F.smooth_l1_loss(self.offsets(vectors).float(), targets, reduction="none", beta=0.5).sum(1)
        return (errors * supervision.weights * (supervision.labels != background)).mean()
