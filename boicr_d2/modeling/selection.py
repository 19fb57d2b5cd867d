"""From every proposal's box (R, 4) and scores (R, C) to one image's detections."""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.modeling.roi_heads.fast_rcnn import fast_rcnn_inference_single_image
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torchvision.ops import box_iou, clip_boxes_to_image

from .proposals.boxes import nesting


def vote(chosen: Tensor, classes: Tensor, boxes: Tensor, scores: Tensor, min_iou: float = 0.5) -> Tensor:
    """Each chosen box becomes the mean of the proposals that overlap it well, weighted by their scores."""
    weights = (box_iou(chosen, boxes) > min_iou) * (scores.T[classes] + 1e-30)
    with torch.autocast(boxes.device.type, enabled=False):  # bfloat16 cannot count pixels.
        return F.normalize(weights, p=1, eps=1e-30) @ boxes


def nested_decay(boxes: Tensor, classes: Tensor, strength: float) -> Tensor:
    """What multiplies the score of each box, best first, for being nested with a better one of its class."""
    nested = (nesting(boxes, boxes) * (classes[:, None] == classes)).tril(-1).amax(1)
    return 1 - strength * nested**2


class Selection:
    """NMS; then voting, if there is a `voter_iou`, and less score for a box that is nested with a better one."""

    @configurable
    def __init__(
        self,
        *,
        score_threshold: float = 1e-5,
        nms_threshold: float = 0.3,
        max_detections: int = 100,
        voter_iou: float | None = None,
        nested_decay: float = 0.0,
    ) -> None:
        self.score_threshold, self.nms_threshold, self.max_detections = score_threshold, nms_threshold, max_detections
        self.voter_iou, self.nested_decay = voter_iou, nested_decay

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {
            "score_threshold": cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST,
            "nms_threshold": cfg.MODEL.ROI_HEADS.NMS_THRESH_TEST,
            "max_detections": cfg.TEST.DETECTIONS_PER_IMAGE,
            "voter_iou": cfg.BOICR.VOTER_IOU if cfg.BOICR.BOX_VOTING else None,
            "nested_decay": cfg.BOICR.NESTED_DECAY,
        }

    def detections(self, boxes: Tensor, scores: Tensor, size: tuple[int, int]) -> Instances:
        """What NMS leaves, best first."""
        limits = self.score_threshold, self.nms_threshold, self.max_detections
        found = fast_rcnn_inference_single_image(boxes, F.pad(scores, (0, 1)), size, *limits)[0]
        found = self._vote(found, boxes, scores)
        if not (self.nested_decay and len(found)):
            return found
        found.scores = found.scores * nested_decay(found.pred_boxes.tensor, found.pred_classes, self.nested_decay)
        return found[found.scores.argsort(descending=True, stable=True)]

    def best(self, boxes: Tensor, scores: Tensor, size: tuple[int, int]) -> Instances:
        """The best box of every class, whatever the thresholds."""
        best_scores, rows = scores.max(0)
        classes = torch.arange(len(rows), device=rows.device)
        best = Instances(size, pred_boxes=Boxes(boxes[rows]), scores=best_scores, pred_classes=classes)
        best.pred_boxes.clip(size)
        return self._vote(best, boxes, scores)

    def _vote(self, found: Instances, boxes: Tensor, scores: Tensor) -> Instances:
        if self.voter_iou is not None:
            voters = clip_boxes_to_image(boxes, found.image_size)
            found.pred_boxes = Boxes(vote(found.pred_boxes.tensor, found.pred_classes, voters, scores, self.voter_iou))
        return found
