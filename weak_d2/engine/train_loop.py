"""One optimiser step, with gradient accumulation and bfloat16, in any number of processes."""

import math
from collections.abc import Iterable, Iterator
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
from ..utils.errors import UserError
from ..utils.runtime import Runtime
from ..utils.seeds import derive_seed
from .solver import Clip

LOG_PERIOD = 20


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
    ) -> None:
        super().__init__()
        self.model, self.data_loader, self.optimizer = model, data_loader, optimizer
        self.runtime, self.images_per_pass, self.clip, self.seed = runtime, images_per_pass, clip, seed
        devices = None if runtime.device == "cpu" else [comm.get_local_rank()]
        self._forward = create_ddp_model(wrapper.train(), device_ids=devices, broadcast_buffers=False)
        self.unread_losses: list[dict[str, Tensor]] = []

    @cached_property
    def batches(self) -> Iterator[list[Inputs]]:
        return iter(self.data_loader)

    def run_step(self) -> None:
        batch = next(self.batches)
        torch.manual_seed(derive_seed(self.seed, "step", self.iter, comm.get_rank()))
        size = self.images_per_pass or len(batch)
        totals: dict[str, Any] = {}
        self.optimizer.zero_grad()
        for start in range(0, len(batch), size):
            images = batch[start : start + size]
            more_to_come = start + size < len(batch)
            with self._forward.no_sync() if more_to_come and comm.get_world_size() > 1 else nullcontext():
                with self.runtime.autocast():
                    losses = {name: loss * (len(images) / len(batch)) for name, loss in self._forward(images).items()}
                torch.autograd.backward(list(losses.values()))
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
