"""The paper's scores and losses for one image.

Shapes: R proposals, C classes. An agent's column C is background. `tags` is (C,), 1 where the class is present.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

EPSILON = 1e-6


def two_stream_scores(class_logits: Tensor, detection_logits: Tensor) -> Tensor:
    """Eq. 1, (R, C). A softmax over one class would be constant, so one class gets a sigmoid."""
    what = class_logits.softmax(1) if class_logits.shape[1] > 1 else class_logits.sigmoid()
    return what * detection_logits.softmax(0)


def image_loss(image_scores: Tensor, tags: Tensor) -> Tensor:
    """Eq. 2, as a mean over classes."""
    scores = image_scores.clamp(EPSILON, 1 - EPSILON)
    return -torch.where(tags > 0, scores, 1 - scores).log().mean()


def agent_loss(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Eq. 5. Ignored proposals have weight 0, but count in the mean."""
    return (F.cross_entropy(logits, labels, reduction="none") * weights).mean()


def distillation_scores(agent_scores: Tensor) -> Tensor:
    """Eq. 6: the mean of the K agents' (K, R, C) scores."""
    return agent_scores.mean(0)


def mean_losses(losses: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    """Each loss as a mean over images."""
    return {name: torch.stack([each[name] for each in losses]).mean() for name in losses[0]}
