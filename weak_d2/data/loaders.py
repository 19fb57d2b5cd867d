"""Batches for training and for testing, from threads or from worker processes."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np
from detectron2.utils import comm
from torch import nn
from torch.utils.data import DataLoader, Dataset

from ..utils.parallel import worker_pool
from ..utils.seeds import derive_seed
from .dataset import Record
from .mapper import Inputs, Mapper

type MapRecord = Callable[[Record], Inputs]


@lru_cache(maxsize=4)
def _epoch_order(seed: int, epoch: int, size: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(size)


def _shield_from_signals(worker: int) -> None:
    """A worker that died of the terminal's signal would end the step before the trainer could save."""
    if hasattr(os, "setpgrp"):
        os.setpgrp()


class _Loader(Dataset[Inputs]):
    def __init__(self, records: Iterable[Record], mapper: MapRecord, workers: int) -> None:
        self.records, self.mapper = list(records), mapper
        self.workers = 0 if isinstance(mapper, Mapper) and mapper.needs_model else workers

    def prepare(self, model: nn.Module) -> None:
        if isinstance(self.mapper, Mapper):
            self.mapper.prepare(model, self.records)

    def _from_workers(self, batches: Iterable[list[int]], **options: Any) -> DataLoader[Inputs]:
        # Spawned, since the fork server would die of a signal to the group, and take the workers with it.
        start: dict[str, Any] = {"multiprocessing_context": "spawn", "worker_init_fn": _shield_from_signals}
        return DataLoader(self, batch_sampler=batches, collate_fn=list, num_workers=self.workers, **start, **options)


class TrainLoader(_Loader):
    """This process's share of endless batches, which depend only on the seed and the step, however they are loaded."""

    def __init__(
        self,
        records: Iterable[Record],
        mapper: MapRecord,
        *,
        batch_size: int,
        seed: int = 0,
        workers: int = 0,
        pin_memory: bool = False,
    ) -> None:
        super().__init__(records, mapper, workers)
        self.batch_size, self.seed, self.pin_memory, self.first_step = batch_size, seed, pin_memory, 0

    def __getitem__(self, position: int) -> Inputs:
        """Each sample has a `seed` for the choices made about it."""
        epoch, offset = divmod(position, len(self.records))
        record = self.records[_epoch_order(self.seed, epoch, len(self.records))[offset]]
        return self.mapper(record | {"seed": derive_seed(self.seed, "sample", position)})

    def __iter__(self) -> Generator[list[Inputs]]:
        size, rank, processes = self.batch_size, comm.get_rank(), comm.get_world_size()
        batches = (list(range(step * size + rank, (step + 1) * size, processes)) for step in count(self.first_step))
        if self.workers:
            yield from self._from_workers(batches, pin_memory=self.pin_memory)
        with worker_pool() as pool:  # Between steps, every core is free to decode.
            yield from (list(pool.map(self.__getitem__, batch)) for batch in batches)


class TestLoader(_Loader):
    """This process's share of the records, in batches of one."""

    def __init__(self, records: Iterable[Record], mapper: MapRecord, *, workers: int = 0) -> None:
        super().__init__(records, mapper, workers)
        self.share = range(comm.get_rank(), len(self.records), comm.get_world_size())

    def __len__(self) -> int:
        return len(self.share)

    def __getitem__(self, index: int) -> Inputs:
        return self.mapper(self.records[index])

    def load(self, index: int) -> list[Inputs]:
        return [self[index]]

    def __iter__(self) -> Iterator[list[Inputs]]:
        return (
            iter(self._from_workers([[index] for index in self.share])) if self.workers else map(self.load, self.share)
        )
