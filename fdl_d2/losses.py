"""The paper's equations. Shapes: N images, M regions, K of them for prediction, C classes.

Each loss is a sum over regions or pairs, and a mean over images.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def ensemble(object_probabilities: Tensor, region_probabilities: Tensor, concatenation_probabilities: Tensor) -> Tensor:
    """Eq. 3: the mean of (N, C), each of (N, K, C), and (N, C)."""
    total = concatenation_probabilities + object_probabilities + region_probabilities.sum(1)
    return total / (region_probabilities.shape[1] + 2)


def true_class_probability(region_logits: Tensor, labels: Tensor) -> Tensor:
    """Eq. 4, (N, M). Detached: filtration trains the RPN to follow the classifier, never the reverse."""
    return torch.take_along_dim(region_logits.detach().softmax(2), labels[:, None, None], dim=2)[..., 0]


def pair_loss(scores: Tensor, probabilities: Tensor) -> Tensor:
    """Eq. 6: of two regions, the one with the higher probability should score higher by 1."""
    j_is_better = probabilities[:, :, None] < probabilities[:, None, :]
    margins = scores[:, None, :] - scores[:, :, None]
    return (F.relu(1 - margins) * j_is_better).sum((1, 2)).mean()


def point_loss(scores: Tensor, probabilities: Tensor) -> Tensor:
    """Eq. 8."""
    return (scores - probabilities).abs().sum(1).mean()


def distillation_loss(object_logits: Tensor, region_logits: Tensor, temperature: float) -> Tensor:
    """Eq. 10 and 11. The object head teaches, and gets no gradient."""
    teacher = (object_logits.detach() / temperature).softmax(1)
    return -(teacher[:, None] * (region_logits / temperature).log_softmax(2)).sum((1, 2)).mean()


def region_loss(region_logits: Tensor, labels: Tensor) -> Tensor:
    """The middle term of eq. 13."""
    repeated = labels[:, None].expand(region_logits.shape[:2])
    return F.cross_entropy(region_logits.transpose(1, 2), repeated, reduction="sum") / len(labels)
