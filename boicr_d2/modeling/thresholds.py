"""lambda and lambda_ign, the IoUs from which a proposal is a positive and below which it is ignored."""

import math
from typing import Any, NamedTuple

from detectron2.config import CfgNode, configurable


class Thresholds(NamedTuple):
    positive: float  # lambda
    ignore: float  # lambda_ign


def adaptive_lambda(step: int, last_step: int, l_b: float, final: float = 0.5) -> float:
    """Eq. 7."""
    return final * math.log1p(step / l_b) / math.log1p(last_step / l_b)


def adaptive_lambda_ign(positive: float, lambda_max: float) -> float:
    """Eq. 8."""
    return lambda_max - positive


class ThresholdSchedule:
    """Each is fixed, unless its equation's constant is given: `l_b` for eq. 7, `lambda_max` for eq. 8.

    `l_b` is for a run of `l_b_steps`, and is scaled to the run's length, so that the curve keeps its shape.
    """

    @configurable
    def __init__(
        self,
        *,
        last_step: int,
        positive: float = 0.5,
        ignore: float = 0.0,
        l_b: float | None = None,
        l_b_steps: int = 50_000,
        lambda_max: float | None = None,
        positives_first: bool = False,
    ) -> None:
        self.last_step, self.positive, self.ignore = last_step, positive, ignore
        self.l_b = l_b and l_b * last_step / l_b_steps
        self.lambda_max, self.positives_first = lambda_max, positives_first

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        boicr = cfg.BOICR
        return {
            "last_step": max(cfg.SOLVER.MAX_ITER, 1),
            "positive": boicr.LAMBDA,
            "ignore": boicr.LAMBDA_IGN,
            "l_b": boicr.L_B if boicr.ADAPTIVE_LAMBDA else None,
            "l_b_steps": boicr.L_B_STEPS,
            "lambda_max": boicr.LAMBDA_MAX if boicr.ADAPTIVE_LAMBDA_IGN else None,
            "positives_first": boicr.POSITIVES_FIRST,
        }

    def __call__(self, step: int) -> Thresholds:
        positive = adaptive_lambda(step, self.last_step, self.l_b, self.positive) if self.l_b else self.positive
        ignore = self.ignore if self.lambda_max is None else adaptive_lambda_ign(positive, self.lambda_max)
        return Thresholds(positive, min(ignore, positive) if self.positives_first else ignore)
