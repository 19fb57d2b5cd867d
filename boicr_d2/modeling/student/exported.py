"""The student from pixels to kept boxes. Until the last step no shape depends on a score, and nothing is empty."""

from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor

from weak_d2.modeling.exported import Exported
from weak_d2.ops.sizes import Size

from ..patches import whole_patches
from ..proposals.boxes import nesting
from ..selection import nested_decay, vote
from .meta_arch import count_tiles

NESTING_DEPTH = 12  # Of boxes that each decide on the next. Real chains have two or three.


def _survivors(boxes: Tensor, scores: Tensor, limit: int, iou: float) -> Tensor:
    """(C * R,): the (R, C) scores of what NMS leaves in each class, and 0 for the rest."""
    inputs = boxes[None], scores.T[None], torch.tensor([limit]), torch.tensor([iou])
    kept = torch.onnx.ops.symbolic("NonMaxSuppression", inputs, dtype=torch.int64, shape=(scores.numel(), 3))
    flat, places = scores.T.flatten(), kept[:, 1] * scores.shape[0] + kept[:, 2]
    return flat * torch.zeros_like(flat).scatter(0, places, torch.ones_like(places, dtype=flat.dtype))


class ExportedStudent(Exported):
    output_names = "boxes", "scores", "labels"

    def __init__(self, cfg: CfgNode, model: Any) -> None:
        super().__init__(cfg, model)
        self.long_side, self.keep_score = cfg.INPUT.MAX_SIZE_TEST, cfg.BOICR.KEEP_SCORE
        self.nested_share = cfg.BOICR.NESTED_SHARE if cfg.BOICR.TIDY_LABELS else None

    def choose_size(self, size: Size) -> Size:
        return whole_patches(size, self.long_side, self.model.patch)

    def _select(self, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """As `Selection.detections`."""
        rules, count = self.model.selection, torch.full((1,), boxes.shape[0])
        left = _survivors(boxes, scores, rules.max_detections, rules.nms_threshold)
        best, places = left.topk(torch.sym_min(rules.max_detections, left.shape[0]))
        labels = ((places + 0.5) / count).long()  # OpenCV lacks what `//` becomes.
        best, chosen = best * (best > rules.score_threshold), boxes[places - labels * count]
        if rules.voter_iou is not None:
            chosen = vote(chosen, labels, boxes, scores, rules.voter_iou)
        best, order = (best * nested_decay(chosen, labels, rules.nested_decay)).topk(best.shape[0])
        return chosen[order], best, labels[order]

    def _keep(self, boxes: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
        """As `Keep.detections`."""
        kept = good = scores > self.keep_score
        if self.nested_share is not None:
            clashes = ((nesting(boxes, boxes) >= self.nested_share) & (labels[:, None] == labels)).float().tril(-1)
            for _ in range(NESTING_DEPTH):
                kept = good & ((clashes * kept).sum(1) == 0)
        return kept.nonzero()[:, 0]

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        model, pixels = self.model, self.pixels(image)
        tiles = count_tiles(max(self.choose_size((1, 1))) // model.patch, model.tile_patches)
        boxes, scores = model.score(model.features_of(pixels, tiles))
        seen, original = (
            torch.tensor([width, height] * 2).float() for height, width in (pixels.shape[1:], image.shape[:2])
        )
        boxes, scores, labels = self._select(boxes.clamp(min=0).minimum(seen), scores)
        scores = scores * ((boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1]))
        kept = self._keep(boxes, scores, labels)
        return (boxes * (original / seen))[kept], scores[kept], labels[kept]
