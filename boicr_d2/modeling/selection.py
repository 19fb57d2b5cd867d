"""From every proposal's box (R, 4) and scores (R, C) to one image's detections."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from detectron2.modeling.roi_heads.fast_rcnn import fast_rcnn_inference_single_image
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torchvision.ops import box_iou, clip_boxes_to_image

from ..proposals.boxes import nesting

VOTER_IOU = 0.5


def vote(chosen: Tensor, classes: Tensor, boxes: Tensor, scores: Tensor) -> Tensor:
    """Each chosen box becomes the mean of the proposals that overlap it well, weighted by their scores."""
    weights = (box_iou(chosen, boxes) > VOTER_IOU) * (scores.T[classes] + 1e-30)
    with torch.autocast(boxes.device.type, enabled=False):  # bfloat16 cannot count pixels.
        return F.normalize(weights, p=1, eps=1e-30) @ boxes


@dataclass
class Selection:
    score_threshold: float
    nms_threshold: float
    max_detections: int
    voting: bool
    nested_decay: float

    def detections(self, boxes: Tensor, scores: Tensor, size: tuple[int, int]) -> Instances:
        """What NMS leaves, best first."""
        limits = self.score_threshold, self.nms_threshold, self.max_detections
        found = fast_rcnn_inference_single_image(boxes, F.pad(scores, (0, 1)), size, *limits)[0]
        found = self._vote(found, boxes, scores)
        if not (self.nested_decay and len(found)):
            return found
        better_of_its_class = (found.pred_classes[:, None] == found.pred_classes).tril(-1)
        nested = (nesting(found.pred_boxes.tensor, found.pred_boxes.tensor) * better_of_its_class).amax(1)
        found.scores = found.scores * (1 - self.nested_decay * nested**2)
        return found[found.scores.argsort(descending=True, stable=True)]

    def best(self, boxes: Tensor, scores: Tensor, size: tuple[int, int]) -> Instances:
        """The best box of every class, whatever the thresholds."""
        best_scores, rows = scores.max(0)
        classes = torch.arange(len(rows), device=rows.device)
        best = Instances(size, pred_boxes=Boxes(boxes[rows]), scores=best_scores, pred_classes=classes)
        best.pred_boxes.clip(size)
        return self._vote(best, boxes, scores)

    def _vote(self, found: Instances, boxes: Tensor, scores: Tensor) -> Instances:
        if self.voting:
            voters = clip_boxes_to_image(boxes, found.image_size)
            found.pred_boxes = Boxes(vote(found.pred_boxes.tensor, found.pred_classes, voters, scores))
        return found
