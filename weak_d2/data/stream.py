"""Training batches that depend only on the seed and the step, however they are loaded or shared out."""

import os
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch.utils.data import DataLoader, Dataset

from ..cache import derive_seed
from .dataset import Record
from .mapper import Inputs


@lru_cache(maxsize=4)
def _epoch_order(seed: int, epoch: int, size: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(size)


class _Samples(Dataset[Inputs]):
    """The endless sequence of shuffled, augmented samples. Each has a `seed` for the model's own choices."""

    def __init__(self, records: list[Record], mapper: Callable[[Record], Inputs], seed: int) -> None:
        self.records, self.mapper, self.seed = records, mapper, seed

    def __getitem__(self, position: int) -> Inputs:
        epoch, offset = divmod(position, len(self.records))
        record = self.records[_epoch_order(self.seed, epoch, len(self.records))[offset]]
        seed = derive_seed(self.seed, "sample", position)
        np.random.seed(seed)  # Detectron2's augmentations draw from NumPy's global generator.
        return self.mapper(record) | {"seed": seed}


def _shield_from_signals(worker: int) -> None:
    """A worker that died of the terminal's signal would end the step before the trainer could save."""
    if hasattr(os, "setpgrp"):
        os.setpgrp()


def training_batches(
    cfg: CfgNode, records: list[Record], mapper: Callable[[Record], Inputs], first_step: int
) -> Iterator[list[Inputs]]:
    """This process's share of each batch from `first_step` on."""
    size, rank, processes = cfg.SOLVER.IMS_PER_BATCH, comm.get_rank(), comm.get_world_size()
    positions = (
        range(step * size + rank, (step + 1) * size, processes) for step in range(first_step, cfg.SOLVER.MAX_ITER)
    )
    yield from DataLoader(
        _Samples(records, mapper, cfg.SEED),
        batch_sampler=map(list, positions),
        collate_fn=list,
        num_workers=cfg.DATALOADER.NUM_WORKERS,
        worker_init_fn=_shield_from_signals,
        pin_memory=cfg.MODEL.DEVICE.startswith("cuda"),
    )


def generator_for(inputs: Inputs) -> np.random.Generator:
    """The source of a model's random choices about one image. Stock loaders give no seed."""
    return np.random.default_rng(inputs["seed"] if "seed" in inputs else np.random.randint(2**31))
