import numpy as np
import torch
from detectron2.structures import Boxes, Instances
from detectron2.structures.boxes import pairwise_intersection
from torch import Tensor


def as_proposals(boxes: np.ndarray | Tensor, image_size: tuple[int, ...]) -> Instances:
    """Detectron2's form of (R, 4) boxes: clipped to the image, and without empty ones."""
    clipped = Boxes(torch.as_tensor(boxes, dtype=torch.float32).clone())
    clipped.clip(image_size)
    clipped = clipped[clipped.nonempty()]
    return Instances(image_size, proposal_boxes=clipped, objectness_logits=clipped.tensor.new_zeros(len(clipped)))


def boxes_or_whole_image(proposals: Instances) -> Tensor:
    boxes = proposals.proposal_boxes.tensor
    return boxes if len(boxes) else boxes.new_tensor([[0, 0, *proposals.image_size[::-1]]])


def nesting(first: Tensor, second: Tensor) -> Tensor:
    """(N, M): the share of the smaller of two boxes that lies in the other, for (N, 4) and (M, 4) boxes."""
    smaller = torch.minimum(Boxes(first).area()[:, None], Boxes(second).area())
    return pairwise_intersection(Boxes(first), Boxes(second)) / smaller.clamp(min=1e-12)
