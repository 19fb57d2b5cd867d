"""The paper's equations. Shapes: N images, M regions, K of them for prediction, C classes.

Each loss is a sum over regions or pairs, and a mean over images.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor


class Regions(NamedTuple):
    boxes: Tensor  # (N, M, 4) in shares of the input
    scores: Tensor  # (N, M)
    logits: Tensor  # (N, M, C)
    concatenation_logits: Tensor  # (N, C)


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


class Criterion:
    """The terms of eq. 12, each with its weight."""

    @configurable
    def __init__(
        self, *, weights: Mapping[str, float], temperature: float = 10.0, mean_region_loss: bool = False
    ) -> None:
        self.weights, self.temperature, self.mean_region_loss = dict(weights), temperature, mean_region_loss

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        weights = {name.lower(): weight for name, weight in cfg.FDL.LOSS_WEIGHTS.items()}
        return {"weights": weights, "temperature": cfg.FDL.TEMPERATURE, "mean_region_loss": cfg.FDL.MEAN_REGION_LOSS}

    def __call__(self, logits: Tensor, regions: Regions | None, labels: Tensor) -> dict[str, Tensor]:
        terms = {"object": F.cross_entropy(logits, labels)}
        if regions is not None:
            probabilities = true_class_probability(regions.logits, labels)
            terms |= {
                "regions": region_loss(regions.logits, labels)
                / (regions.logits.shape[1] if self.mean_region_loss else 1),
                "concatenation": F.cross_entropy(regions.concatenation_logits, labels),
                "pair": pair_loss(regions.scores, probabilities),
                "point": point_loss(regions.scores, probabilities),
                "distillation": distillation_loss(logits, regions.logits, self.temperature),
            }
        return {f"loss_{name}": self.weights[name] * term for name, term in terms.items()}
