"""Training batches that depend only on the seed and the step, however they are loaded or shared out."""

import os
from collections.abc import Callable, Generator
from functools import lru_cache

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch.utils.data import DataLoader, Dataset

from ..parallel import single_threaded_workers
from ..seeds import derive_seed
from .dataset import Record
from .mapper import Inputs


@lru_cache(maxsize=4)
def _epoch_order(seed: int, epoch: int, size: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(size)


class _Samples(Dataset[Inputs]):
    """The endless sequence of shuffled, augmented samples. Each has a `seed` for the choices made about it."""

    def __init__(self, records: list[Record], mapper: Callable[[Record], Inputs], seed: int) -> None:
        self.records, self.mapper, self.seed = records, mapper, seed

    def __getitem__(self, position: int) -> Inputs:
        epoch, offset = divmod(position, len(self.records))
        record = self.records[_epoch_order(self.seed, epoch, len(self.records))[offset]]
        return self.mapper(record | {"seed": derive_seed(self.seed, "sample", position)})


def _shield_from_signals(worker: int) -> None:
    """A worker that died of the terminal's signal would end the step before the trainer could save."""
    if hasattr(os, "setpgrp"):
        os.setpgrp()


def training_batches(
    cfg: CfgNode, records: list[Record], mapper: Callable[[Record], Inputs], first_step: int
) -> Generator[list[Inputs], None, None]:
    """This process's share of each batch from `first_step` on."""
    size, rank, processes = cfg.SOLVER.IMS_PER_BATCH, comm.get_rank(), comm.get_world_size()
    positions = (
        range(step * size + rank, (step + 1) * size, processes) for step in range(first_step, cfg.SOLVER.MAX_ITER)
    )
    samples = _Samples(records, mapper, cfg.SEED)
    if cfg.MODEL.DEVICE == "cpu" and not cfg.DATALOADER.NUM_WORKERS:  # Between steps, every core is free to decode.
        with single_threaded_workers() as pool:
            yield from (list(pool.map(samples.__getitem__, batch)) for batch in positions)
        return
    yield from DataLoader(
        samples,
        batch_sampler=map(list, positions),
        collate_fn=list,
        num_workers=cfg.DATALOADER.NUM_WORKERS,
        worker_init_fn=_shield_from_signals,
        pin_memory=cfg.MODEL.DEVICE.startswith("cuda"),
    )
