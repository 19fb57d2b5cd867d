"""The trainer's hooks, where Detectron2's will not do."""

import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from detectron2.engine import HookBase
from detectron2.utils import comm

from ..utils.errors import Interrupted
from ..utils.progress import progress
from .train_loop import LOG_PERIOD


class RescaleMomentum(HookBase):
    """Where the rate falls, the authors of Boosted-OICR scale the momentum with it."""

    def __init__(self, steps: Sequence[int], factor: float) -> None:
        self.steps, self.factor = steps, factor

    def before_step(self) -> None:
        for state in self.trainer.optimizer.state.values() if self.trainer.iter in self.steps else ():
            if state.get("momentum_buffer") is not None:  # Only SGD with momentum has one.
                state["momentum_buffer"].mul_(self.factor)


class ProgressBar(HookBase):
    def before_train(self) -> None:
        self._bar = progress(None, "Training", "step", initial=self.trainer.start_iter, total=self.trainer.max_iter)

    def after_step(self) -> None:
        if losses := self.trainer.storage.histories().get("total_loss"):
            self._bar.set_postfix(loss=f"{losses.avg(LOG_PERIOD):.3f}", refresh=False)
        self._bar.update()

    def after_train(self) -> None:
        self._bar.close()


class PeriodicCall(HookBase):
    """After every `period` steps but the last."""

    def __init__(self, period: int, call: Callable[[], object]) -> None:
        self.period, self.call = period, call

    def after_step(self) -> None:
        done = self.trainer.iter + 1
        if self.period and done % self.period == 0 and done < self.trainer.max_iter:
            self.call()


class DeferredSignals:
    """While it is active, Ctrl-C and SIGTERM are only noted. A second Ctrl-C is not."""

    received = 0

    def _note(self, number: int, frame: object) -> None:
        if self.received and number == signal.SIGINT and comm.get_world_size() == 1:
            raise KeyboardInterrupt
        self.received = number

    @contextmanager
    def active(self) -> Iterator[None]:
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)


class Checkpointing(HookBase):
    """Saves every `period` steps, every `minutes`, and at the end. After a signal it saves, and stops the run."""

    def __init__(self, *, period: int, minutes: float, keep: int) -> None:
        self.period, self.minutes, self.keep = period, minutes, keep
        self._signals = DeferredSignals()

    def before_train(self) -> None:
        self._saved_at = time.monotonic()
        self.trainer.while_training.enter_context(self._signals.active())

    def after_step(self) -> None:
        steps, done = self.trainer._trainer, self.trainer.iter + 1
        due = done == self.trainer.max_iter or (self.period and done % self.period == 0)
        if steps.unread_losses and not due:
            return
        steps.read_losses()  # A diverged model must not take the place of a sound one.
        stop = max(comm.all_gather(self._signals.received))
        if comm.is_main_process() and (due or stop or time.monotonic() - self._saved_at > 60 * self.minutes):
            self.trainer.checkpointer.save_step(done, self.keep)
            self._saved_at = time.monotonic()
        if stop:
            comm.synchronize()
            raise Interrupted(stop)
