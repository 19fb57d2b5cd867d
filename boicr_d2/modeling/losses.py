"""The paper's scores and losses for one image.

Shapes: R proposals, C classes. An agent's column C is background. `tags` is (C,), 1 where the class is present.
An agent's loss is a function `(logits (R, C + 1), targets) -> a number`.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from detectron2.utils.registry import Registry
from torch import Tensor

from .assigners import Targets

AGENT_LOSS_REGISTRY = Registry("AGENT_LOSS")
EPSILON = 1e-6
type AgentLoss = Callable[[Tensor, Targets], Tensor]


def two_stream_scores(class_logits: Tensor, detection_logits: Tensor) -> Tensor:
    """Eq. 1, (R, C). A softmax over one class would be constant, so one class gets a sigmoid."""
    what = class_logits.softmax(1) if class_logits.shape[1] > 1 else class_logits.sigmoid()
    return what * detection_logits.softmax(0)


def image_loss(image_scores: Tensor, tags: Tensor) -> Tensor:
    """Eq. 2, as a mean over classes."""
    scores = image_scores.clamp(EPSILON, 1 - EPSILON)
    return -torch.where(tags > 0, scores, 1 - scores).log().mean()


@AGENT_LOSS_REGISTRY.register()
def weighted_cross_entropy(logits: Tensor, targets: Targets) -> Tensor:
    """Eq. 5. Ignored proposals have weight 0, but count in the mean."""
    return (F.cross_entropy(logits, targets.gt_classes, reduction="none") * targets.weights).mean()


@AGENT_LOSS_REGISTRY.register()
def cluster_cross_entropy(logits: Tensor, targets: Targets) -> Tensor:
    """PCL's loss on bags (Tang et al. 2018): a seed's positives are judged by their mean probability."""
    own = -F.cross_entropy(logits, targets.gt_classes, reduction="none")
    positive, bags = targets.gt_classes < logits.shape[1] - 1, targets.matched_idxs
    empty = own.new_zeros(int(bags.max()) + 1)
    means = empty.index_add(0, bags, own.exp() * positive) / empty.index_add(0, bags, positive.float()).clamp(min=1)
    return -(torch.where(positive, means.clamp(min=EPSILON).log()[bags], own) * targets.weights).mean()


def giou_loss(boxes: Tensor, wanted: Tensor) -> Tensor:
    """(R,), as torchvision's, which waits for a GPU six times."""
    starts, ends = torch.stack([boxes, wanted]).chunk(2, 2)
    sides = ends - starts, (ends.amin(0) - starts.amax(0)).clamp(min=0), ends.amax(0) - starts.amin(0)
    own, shared, hull = (each[..., 0] * each[..., 1] for each in sides)
    union = own.sum(0) - shared
    return 2 - shared / (union + 1e-7) - union / (hull + 1e-7)


def distillation_scores(agent_scores: Tensor) -> Tensor:
    """Eq. 6: the mean of the K agents' (K, R, C) scores."""
    return agent_scores.mean(0)


def mean_losses(losses: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    """Each loss as a mean over images."""
    return {name: torch.stack([each[name] for each in losses]).mean() for name in losses[0]}
