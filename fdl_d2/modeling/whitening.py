from collections.abc import Callable
from typing import Self

import torch
from detectron2.utils import comm
from torch import Tensor, nn


class Whitening(nn.Module):
    """Centres vectors, and damps the directions in which they vary within a class, such as pose and background.

    Linear heads then learn from few images in few steps. It keeps sums over all that it has observed, so it suits a
    frozen backbone only.
    """

    counts: Tensor
    sums: Tensor
    products: Tensor
    mean: Tensor
    projection: Tensor

    def __init__(self, width: int, num_classes: int) -> None:
        super().__init__()
        self.register_buffer("counts", torch.zeros(num_classes, 1, dtype=torch.float64))
        self.register_buffer("sums", torch.zeros(num_classes, width, dtype=torch.float64))
        self.register_buffer("products", torch.zeros(width, width, dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("projection", torch.eye(width))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """The sums stay on the CPU, since Apple's GPUs have no float64."""
        self.mean, self.projection = fn(self.mean), fn(self.projection)
        return self

    @torch.no_grad()
    def observe(self, vectors: Tensor, labels: Tensor) -> None:
        """Take in (N, V, D) vectors: V views of each of N images."""
        vectors, labels = map(torch.cat, zip(*comm.all_gather((vectors.cpu(), labels.cpu())), strict=True))
        members = nn.functional.one_hot(labels, len(self.sums)).repeat_interleave(vectors.shape[1], 0).double()
        vectors = vectors.flatten(0, 1).double()
        news = members.sum(0)[:, None], members.T @ vectors, vectors.T @ vectors
        for total, new in zip((self.counts, self.sums, self.products), news, strict=True):
            total.add_(new)
        between = self.sums.T @ (self.sums / self.counts.clamp(min=1))
        variances, axes = torch.linalg.eigh((self.products - between) / self.counts.sum())
        # The floor stands in until some class has been seen twice.
        shrinkage = variances.mean().maximum(self.products.diagonal().mean() / self.counts.sum() / 20)
        self.projection.copy_((axes * (variances + shrinkage).rsqrt() @ axes.T).float())
        self.mean.copy_((self.sums.sum(0) / self.counts.sum()).float())

    def forward(self, vectors: Tensor) -> Tensor:
        return (vectors - self.mean) @ self.projection
