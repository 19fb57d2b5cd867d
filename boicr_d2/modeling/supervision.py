"""How agents are taught: miner, seeds, assigner, loss. Each is a plain function, chosen by name."""

from collections.abc import Callable
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.structures import Instances
from torch import Tensor

from weak_d2.utils.choices import choose

from .assigners import ASSIGNER_REGISTRY, Assigner, Targets, nearest_seed, with_balanced_seeds
from .extra_heads import Supervision
from .losses import AGENT_LOSS_REGISTRY, AgentLoss, weighted_cross_entropy
from .miners import MINER_REGISTRY, Miner, best_box, mine_each
from .thresholds import Thresholds, ThresholdSchedule


class Supervisor:
    """In an image without seeds, every proposal is background, with `negative_weight`."""

    @configurable
    def __init__(
        self,
        *,
        thresholds: Callable[[int], Thresholds],
        miner: Miner = best_box,
        assigner: Assigner = nearest_seed,
        loss: AgentLoss = weighted_cross_entropy,
        negative_weight: float = 0.05,
    ) -> None:
        self.thresholds, self.miner, self.assigner, self.loss = thresholds, miner, assigner, loss
        self.negative_weight = negative_weight

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        boicr = cfg.BOICR
        assigner = choose(ASSIGNER_REGISTRY, "BOICR.ASSIGNER", boicr.ASSIGNER)
        return {
            "thresholds": ThresholdSchedule(cfg),
            "miner": choose(MINER_REGISTRY, "BOICR.MINER", boicr.MINER),
            "assigner": with_balanced_seeds(assigner) if boicr.BALANCE_SEEDS else assigner,
            "loss": choose(AGENT_LOSS_REGISTRY, "BOICR.AGENT_LOSS", boicr.AGENT_LOSS),
            "negative_weight": boicr.NEGATIVE_WEIGHT,
        }

    def __call__(
        self,
        boxes: Tensor,
        sources: list[Tensor],
        tags: Tensor,
        size: tuple[int, int],
        step: int,
        given: Instances | None = None,
    ) -> Supervision:
        """`sources` are the (R, C) scores that each agent's seeds are mined from, for the tags that are not `given`."""
        unboxed = tags if given is None else tags[~torch.isin(tags, given.gt_classes)]
        thresholds, seeds = self.thresholds(step), mine_each(self.miner, boxes, sources, unboxed, size)
        if given is not None:
            seeds = [Instances.cat([given, each]) for each in seeds]
        targets = [
            self.assigner(boxes, found, thresholds, scores.shape[1]) if len(found) else self._negative(scores)
            for found, scores in zip(seeds, sources, strict=True)
        ]
        return Supervision(tags, seeds, targets, self.miner)

    def _negative(self, scores: Tensor) -> Targets:
        zeros = torch.zeros(len(scores), dtype=torch.long, device=scores.device)
        return Targets(zeros + scores.shape[1], zeros + float(self.negative_weight), zeros)
