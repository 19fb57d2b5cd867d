"""Checkpoints that are written whole, and that run no code when they are read."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode
from torch import nn

from ..utils.errors import UserError, reading
from ..utils.files import replacing, saving_weights
from ..utils.outputs import OutputFolder
from ..utils.pickles import read_torch_file
from .migrations import check_version
from .model_file import StoredConfig, Weights
from .weights import load_all, load_fitting, read_stored_weights

logger = logging.getLogger(__name__)


def list_checkpoints(folder: str | Path) -> list[Path]:
    """Oldest first."""
    return sorted(Path(folder).glob(f"checkpoint_{'[0-9]' * 9}.pth"))


def read_last_checkpoint(folder: str | Path) -> tuple[Path, dict[str, Any]] | None:
    """The newest that is whole."""
    paths = list_checkpoints(folder)
    for path in reversed(paths):
        try:
            state = read_torch_file(path)
        except UserError as error:
            if path == paths[0]:
                raise
            logger.warning("%s Going back to the checkpoint before it.", error)
            continue
        with reading(path, "a checkpoint"):
            check_version(state["format_version"], path)
        return path, state
    return None


def _match_by_name(saved: dict[str, Any], order: list[str], model: nn.Module, optimizer: Any) -> dict[str, Any]:
    """An optimiser's state goes by position, which changes when a model's parts are put together in another order."""
    names, rank = {weight: name for name, weight in model.named_parameters()}, {name: i for i, name in enumerate(order)}
    for group, saved_group in zip(optimizer.param_groups, saved["param_groups"], strict=True):
        wanted = [names[weight] for weight in group["params"]]
        positions = dict(zip(sorted(wanted, key=rank.__getitem__), sorted(saved_group["params"]), strict=True))
        saved_group["params"] = [positions[name] for name in wanted]
    return saved


class Checkpointer(DetectionCheckpointer):
    def __init__(
        self, model: nn.Module, cfg: CfgNode, convert: Callable[[Weights], Weights] = dict, **checkpointables: Any
    ) -> None:
        """`convert` renames the weights of another program."""
        super().__init__(model, cfg.OUTPUT_DIR, **checkpointables)
        self.cfg, self.convert = cfg, convert

    def _write(self, path: Path, **more: Any) -> None:
        parts = {name: part.state_dict() for name, part in ({"model": self.model} | self.checkpointables).items()}
        torch.save(StoredConfig.of(self.cfg).as_fields() | parts | more, path)

    def save(self, name: str, **more: Any) -> None:
        """For hooks such as `BestCheckpointer`."""
        if self.save_to_disk:
            with OutputFolder(self.save_dir).replacing(f"{name}.pth") as temporary:
                self._write(temporary, **more)

    def save_step(self, steps_done: int, keep: int) -> None:
        path = Path(self.save_dir, f"checkpoint_{steps_done:09d}.pth")
        with saving_weights(path), replacing(path) as temporary:
            self._write(temporary, steps_done=steps_done)
        # Any later one is damaged, and will be written again.
        for old in [each for each in list_checkpoints(self.save_dir) if each <= path][: -max(keep, 1)]:
            old.unlink()

    def has_checkpoint(self) -> bool:
        return bool(list_checkpoints(self.save_dir))

    def get_checkpoint_file(self) -> str:
        return str(list_checkpoints(self.save_dir)[-1]) if self.has_checkpoint() else ""

    def load(self, path: str, checkpointables: object = None) -> dict[str, Any]:
        """Load what fits of the weights at `path`, and nothing else."""
        if path:
            load_fitting(self.model, read_stored_weights(path, self.convert), self.cfg)
        return {}

    def resume_or_load(self, path: str, *, resume: bool = True) -> dict[str, Any]:
        """After a resume, the result has `steps_done`."""
        if not (resume and (last := read_last_checkpoint(self.save_dir))):
            return self.load(path)
        origin, state = last
        load_all(self.model, state["model"], origin)
        with reading(origin, "a checkpoint of this run"):
            for name, part in self.checkpointables.items():
                if name == "optimizer":
                    part.load_state_dict(_match_by_name(state[name], list(state["model"]), self.model, part))
                elif name in state:
                    part.load_state_dict(state[name])
            return {"steps_done": state["steps_done"]}
