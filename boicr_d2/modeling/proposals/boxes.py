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


def sent_to(device: torch.device, boxes: Instances) -> Instances:
    """Its `gt_boxes` and plain tensors. `Instances.to` would wait for a GPU."""
    fields = {name: each for name, each in boxes.get_fields().items() if isinstance(each, Tensor)}
    sent = {name: each.to(device, non_blocking=True) for name, each in fields.items()}
    return Instances(boxes.image_size, gt_boxes=Boxes(boxes.gt_boxes.tensor.to(device, non_blocking=True)), **sent)


def boxes_or_whole_image(proposals: Instances) -> Tensor:
    boxes = proposals.proposal_boxes.tensor
    return boxes if len(boxes) else boxes.new_tensor([[0, 0, *proposals.image_size[::-1]]])


def nesting(first: Tensor, second: Tensor) -> Tensor:
    """(N, M): the share of the smaller of two boxes that lies in the other, for (N, 4) and (M, 4) boxes."""
    smaller = torch.minimum(Boxes(first).area()[:, None], Boxes(second).area())
    return pairwise_intersection(Boxes(first), Boxes(second)) / smaller.clamp(min=1e-12)
