"""Dropout that repeats when several threads train at once. torch's draws from one generator, in whatever order."""

from contextvars import ContextVar

import torch
from torch import Tensor, nn

own_generator: ContextVar[torch.Generator | None] = ContextVar("own_generator", default=None)


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and 0 < self.p < 1) or (generator := own_generator.get()) is None:
            return super().forward(input)
        return input * (torch.rand(input.shape, generator=generator) >= self.p) / (1 - self.p)
