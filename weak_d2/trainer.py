"""`DefaultTrainer`, made exactly resumable, and given gradient accumulation, bfloat16 and CPU processes."""

import logging
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import Any

import torch
import torch.distributed as dist
from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer, TrainerBase, create_ddp_model, hooks
from detectron2.utils import comm
from detectron2.utils.events import JSONWriter, TensorboardXWriter
from torch import Tensor, nn

from . import solver
from .data.dataset import Record
from .data.stream import training_batches
from .errors import Interrupted, UserError
from .evaluation import evaluate
from .method import Method
from .precision import autocast
from .progress import progress
from .run_folder import RunFolder
from .seeds import derive_seed

logger = logging.getLogger(__name__)
LOG_PERIOD = 20


class Trainer(DefaultTrainer):
    def __init__(
        self, cfg: CfgNode, method: Method, model: nn.Module, records: list[Record], checkpoint: dict[str, Any] | None
    ) -> None:
        TrainerBase.__init__(self)  # `DefaultTrainer` cannot wrap a model for several CPU processes.
        self.cfg, self.method, self.network = cfg, method, model
        self.folder = RunFolder(cfg.OUTPUT_DIR)
        self.on_cpu = cfg.MODEL.DEVICE == "cpu"
        self.max_iter = cfg.SOLVER.MAX_ITER
        self._optimizer = solver.build_optimizer(cfg, model)
        try:
            self.scheduler = self.build_lr_scheduler(cfg, self._optimizer)
        except ValueError as error:
            raise UserError(f"SOLVER: {error}") from error
        if checkpoint:
            self._optimizer.load_state_dict(checkpoint["optimizer"])
            self.scheduler.load_state_dict(checkpoint["scheduler"])
            self.start_iter = checkpoint["steps_done"]

        mapper = method.build_mapper(cfg, model, is_train=True)
        mapper.fill_caches(records)
        self._batches = training_batches(cfg, records, mapper, self.start_iter)
        devices = None if self.on_cpu else [comm.get_local_rank()]
        self._model = create_ddp_model(model.train(), device_ids=devices, broadcast_buffers=False)
        self._unread_losses: list[dict[str, Tensor]] = []
        self._signal = 0
        self._saved_at = time.monotonic()
        self.register_hooks(self.build_hooks())

    model = property(lambda self: self._model)
    optimizer = property(lambda self: self._optimizer)

    def build_hooks(self) -> list[Any]:
        if not comm.is_main_process():
            return [hooks.LRScheduler()]
        writers = [JSONWriter(str(self.folder.path / "metrics.json")), TensorboardXWriter(str(self.folder.path))]
        return [hooks.LRScheduler(), hooks.PeriodicWriter(writers, LOG_PERIOD)]

    def train(self) -> None:
        bar = progress(None, "Training", "step", initial=self.start_iter, total=self.max_iter)
        with self._deferring_signals(), closing(self._batches), bar as self._bar:
            TrainerBase.train(self, self.start_iter, self.max_iter)

    def run_step(self) -> None:
        batch = next(self._batches)
        torch.manual_seed(derive_seed(self.cfg.SEED, "step", self.iter, comm.get_rank()))
        size = self.cfg.SOLVER.IMS_PER_PASS or len(batch)
        totals: dict[str, Any] = {}
        self.optimizer.zero_grad()
        for start in range(0, len(batch), size):
            images = batch[start : start + size]
            more_to_come = start + size < len(batch)
            with self.model.no_sync() if more_to_come and self.model is not self.network else nullcontext():
                with autocast(self.cfg):
                    losses = {name: loss * (len(images) / len(batch)) for name, loss in self.model(images).items()}
                sum(losses.values()).backward()
            totals = {name: totals.get(name, 0) + loss.detach() for name, loss in losses.items()}
        solver.clip_gradients(self.cfg, self.network)
        solver.rescale_momentum(self.cfg, self.optimizer, self.iter)
        self.optimizer.step()
        self._unread_losses.append(totals)

    def after_step(self) -> None:
        done = self.iter + 1
        save = done == self.max_iter or done % (self.cfg.SOLVER.CHECKPOINT_PERIOD or self.max_iter) == 0
        stop = 0
        # Reading a loss waits for the GPU, so there it is done seldom; but always before saving.
        if self.on_cpu or save or done % LOG_PERIOD == 0:
            stop = self._read_losses_and_signal()
            save |= bool(stop) or time.monotonic() - self._saved_at > 60 * self.cfg.SOLVER.CHECKPOINT_MINUTES
        super().after_step()
        self._bar.update()
        if save and comm.is_main_process():
            self._save(done)
        if stop:
            comm.synchronize()
            raise Interrupted(stop)
        if self.cfg.TEST.EVAL_PERIOD and done % self.cfg.TEST.EVAL_PERIOD == 0 and done < self.max_iter:
            self._validate()

    def _read_losses_and_signal(self) -> int:
        """Log the losses since the last call. Returns the signal that any process has had, or 0."""
        names = list(self._unread_losses[0])
        table = torch.stack([torch.stack(list(step.values())) for step in self._unread_losses])
        values = torch.cat([table.mean(0) / comm.get_world_size(), table.new_tensor([self._signal > 0])])
        self._unread_losses.clear()
        if comm.get_world_size() > 1:
            dist.all_reduce(values)
        *losses, signalled = values.tolist()
        if broken := [name for name, loss in zip(names, losses, strict=True) if not math.isfinite(loss)]:
            raise UserError(
                f"Training diverged by step {self.iter + 1}: {broken[0]} is not finite. Try a lower SOLVER.BASE_LR."
            )
        self.storage.put_scalars(total_loss=sum(losses), **dict(zip(names, losses, strict=True)))
        self._bar.set_postfix(loss=f"{self.storage.history('total_loss').avg(LOG_PERIOD):.3f}", refresh=False)
        return int(self._signal or signal.SIGTERM) if signalled else 0

    def _save(self, steps_done: int) -> None:
        parts = {"model": self.network, "optimizer": self.optimizer, "scheduler": self.scheduler}
        state = {name: part.state_dict() for name, part in parts.items()}
        self.folder.save_checkpoint(
            steps_done, state | {"classes": self.cfg.WEAK.CLASSES}, self.cfg.SOLVER.CHECKPOINTS_KEPT
        )
        self._saved_at = time.monotonic()

    def _validate(self) -> None:
        for dataset in self.cfg.DATASETS.TEST:
            evaluator = evaluate(self.method, self.cfg, self.network, dataset)
            if comm.is_main_process():
                figures = evaluator.scores.known_summary()
                logger.info("Step %d, %s: %s", self.iter + 1, dataset, {k: round(v, 1) for k, v in figures.items()})
                self.storage.put_scalars(**{f"{dataset}/{k}": v for k, v in figures.items()}, smoothing_hint=False)

    @contextmanager
    def _deferring_signals(self) -> Iterator[None]:
        """Ctrl-C and SIGTERM wait for the end of the step. A second Ctrl-C does not."""

        def defer(number: int, frame: object) -> None:
            if self._signal and number == signal.SIGINT and comm.get_world_size() == 1:
                raise KeyboardInterrupt
            self._signal = number

        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.signal(number, defer) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
