"""The K refinement agents and the distillation agent, as one layer. A is their number."""

import torch.nn.functional as F
from torch import Tensor, nn

from .losses import distillation_scores
from .teachers import TeacherOutput, initialise


class RefinementAgents(nn.Linear):
    def __init__(self, *, box_width: int, num_classes: int, count: int = 3, distillation: bool = True) -> None:
        super().__init__(box_width, (count + distillation) * (num_classes + 1))
        initialise(self)
        self.count, self.names = count, [f"agent{k + 1}" for k in range(count)] + ["distillation"] * distillation

    def logits(self, vectors: Tensor, teacher: TeacherOutput) -> Tensor:
        """(A, R, C + 1)."""
        logits = self(vectors).float().unflatten(1, (len(self.names), -1)).transpose(0, 1)
        return logits if teacher.prior_logits is None else logits + F.pad(teacher.prior_logits, (0, 1))

    def scores(self, logits: Tensor, teacher: TeacherOutput) -> Tensor:
        """(A, R, C)."""
        return logits.softmax(2)[..., :-1]

    def scores_to_mine(self, logits: Tensor, teacher: TeacherOutput) -> list[Tensor]:
        """Each agent's seeds come from the first teacher, from the agent before it, or from all K."""
        scores = self.scores(logits[: self.count], teacher)
        return [teacher.box_scores, *scores[:-1], distillation_scores(scores)][: len(self.names)]


class AnchoredAgents(RefinementAgents):
    """Their scores are multiplied by the first teacher's, in mining and at test. Alone, agents drift to parts."""

    def scores(self, logits: Tensor, teacher: TeacherOutput) -> Tensor:
        return super().scores(logits, teacher) * teacher.box_scores
