"""One optimiser step, with gradient accumulation and bfloat16, in any number of processes."""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import torch
import torch.distributed as dist
from detectron2.engine import TrainerBase, create_ddp_model
from detectron2.utils import comm
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn

from ..data.mapper import Inputs
from ..ops.dropout import own_generator
from ..utils.errors import UserError
from ..utils.parallel import worker_pool
from ..utils.runtime import Runtime
from ..utils.seeds import derive_seed
from .solver import Clip

LOG_PERIOD = 20
type Losses = dict[str, Tensor]


class AccumulatingTrainer(TrainerBase):
    """In the place of `SimpleTrainer`. `wrapper` is what takes the batches: the model, or a module round it."""

    def __init__(
        self,
        model: nn.Module,
        data_loader: Iterable[list[Inputs]],
        optimizer: torch.optim.Optimizer,
        *,
        wrapper: nn.Module,
        runtime: Runtime,
        images_per_pass: int,
        clip: Clip | None,
        seed: int,
        images_train_apart: bool = False,
    ) -> None:
        super().__init__()
        self.model, self.data_loader, self.optimizer = model, data_loader, optimizer
        self.runtime, self.images_per_pass, self.clip, self.seed = runtime, images_per_pass, clip, seed
        devices = [comm.get_local_rank()] if runtime.device == "cuda" else None
        self._forward = create_ddp_model(wrapper.train(), device_ids=devices, broadcast_buffers=False)
        self.unread_losses: list[Losses] = []
        is_alone_on_cpu = runtime.device == "cpu" and comm.get_world_size() == 1
        self.image_per_thread = images_train_apart and runtime.image_per_thread and is_alone_on_cpu
        self._pool: Executor | None = None

    @cached_property
    def batches(self) -> Iterator[list[Inputs]]:
        return iter(self.data_loader)

    def _accumulate(self, batch: list[Inputs], size: int) -> Iterator[Losses]:
        for start in range(0, len(batch), size):
            images = batch[start : start + size]
            more_to_come = start + size < len(batch)
            with self._forward.no_sync() if more_to_come and comm.get_world_size() > 1 else nullcontext():
                losses = self._losses(images, len(batch))
                torch.autograd.backward(list(losses.values()))
            yield losses

    def _accumulate_from_threads(self, batch: list[Inputs], size: int) -> Iterator[Losses]:
        """A small model's operators are too short to share among threads."""
        weights = [weight for weight in self.model.parameters() if weight.requires_grad]

        def learn(inputs: Inputs, seed: int) -> tuple[Losses, tuple[Tensor | None, ...]]:
            with own_generator.set(torch.Generator().manual_seed(seed)):
                losses = self._losses([inputs], len(batch))
            return losses, torch.autograd.grad(list(losses.values()), weights, allow_unused=True)

        self._pool = self._pool or worker_pool(size)
        for losses, gradients in self._pool.map(learn, batch, torch.randint(2**62, [len(batch)]).tolist()):
            for weight, gradient in zip(weights, gradients, strict=True):
                if gradient is not None:
                    weight.grad = (torch.zeros_like(weight) if weight.grad is None else weight.grad).add_(gradient)
            yield losses

    def _losses(self, images: list[Inputs], batch_size: int) -> Losses:
        with self.runtime.autocast():
            return {name: loss * (len(images) / batch_size) for name, loss in self._forward(images).items()}

    def run_step(self) -> None:
        batch = next(self.batches)
        torch.manual_seed(derive_seed(self.seed, "step", self.iter, comm.get_rank()))
        totals: dict[str, Any] = {}
        self.optimizer.zero_grad()
        accumulate = self._accumulate_from_threads if self.image_per_thread else self._accumulate
        for losses in accumulate(batch, self.images_per_pass or len(batch)):
            totals = {name: totals.get(name, 0) + loss.detach() for name, loss in losses.items()}
        if self.clip:
            self.clip(self.model.parameters())
        self.optimizer.step()
        self.unread_losses.append(totals)
        # Reading a loss waits for the GPU, so there it is done seldom.
        if self.runtime.device == "cpu" or (self.iter + 1) % LOG_PERIOD == 0:
            self.read_losses()

    def read_losses(self) -> None:
        """Log the mean of those since the last call, and stop if it is not finite. Every process must call it."""
        if not self.unread_losses:
            return
        names = list(self.unread_losses[0])
        table = torch.stack([torch.stack([step[name] for name in names]) for step in self.unread_losses])
        means = table.mean(0) / comm.get_world_size()
        self.unread_losses.clear()
        if comm.get_world_size() > 1:
            dist.all_reduce(means)
        losses = dict(zip(names, means.tolist(), strict=True))
        if broken := [name for name, loss in losses.items() if not math.isfinite(loss)]:
            raise UserError(
                f"Training diverged by step {self.iter + 1}: {broken[0]} is not finite. Try a lower SOLVER.BASE_LR."
            )
        get_event_storage().put_scalars(total_loss=sum(losses.values()), **losses)
