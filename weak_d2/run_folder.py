"""The folder of one training run: who may write there, and its checkpoints."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from filelock import FileLock, Timeout

from .errors import UserError, reading, some_of
from .files import PARTIAL_SUFFIX, is_unused, saving, write_json, write_text
from .model_file import FORMAT_VERSION, MODEL_FILE, check_version, portable_settings
from .pickles import read_torch_file

INFERENCE = "inference"
# Changing these does not change what is learnt.
_FREE_ON_RESUME = (
    "SOLVER.CHECKPOINT",
    "SOLVER.IMS_PER_PASS",
    "TEST.",
    "WEAK.GALLERY_SIZE",
    "WEAK.IMAGE_PER_THREAD",
    "WEAK.REVIEW_TRAINING_TAGS",
    "VIS_PERIOD",
    "CUDNN_BENCHMARK",
)


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._identity_file = self.path / "run.json"

    def refuse_misuse(self, resume: bool) -> None:
        if resume and not self._identity_file.exists():
            raise UserError(f"{self.path}: there is no run here to resume. Leave out --resume to start one.")
        never_saved = self._identity_file.exists() and not self.checkpoints() and not (self.path / MODEL_FILE).exists()
        if not resume and not never_saved and not is_unused(self.path, INFERENCE):
            mend = "Add --resume to go on with it, or choose" if self._identity_file.exists() else "Choose"
            raise UserError(f"{self.path} is already in use. {mend} another folder.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise UserError(f"{self.path}: another process is training here.") from None
        try:
            for leftover in self.path.glob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink()
            yield
        finally:
            lock.release()

    def _read_identity(self) -> dict[str, Any]:
        with reading(self._identity_file, "a run's record"):
            identity = json.loads(self._identity_file.read_bytes())
            check_version(identity["format_version"], self._identity_file)
            return {"config": dict(identity["config"]), "data": identity["data"]}

    def seed(self, cfg: CfgNode) -> int:
        """`SEED`. A negative one is drawn once per run."""
        if cfg.SEED >= 0:
            return cfg.SEED
        return self._read_identity()["config"]["SEED"] if self._identity_file.exists() else secrets.randbits(31)

    def check_same_run(self, cfg: CfgNode, data_digest: str) -> None:
        stored, settings = self._read_identity(), portable_settings(cfg)
        if stored["data"] != data_digest:
            raise UserError(
                f"{self.path} was trained on other images, tags or proposals. Start a new run in another folder."
            )
        changes = [
            f"{key} was {value!r}"
            for key, value in stored["config"].items()
            if settings.get(key, value) != value and not key.startswith(_FREE_ON_RESUME)
        ]
        if changes:
            raise UserError(f"{self.path} was trained with another config: {some_of(changes)}.")

    def begin(self, cfg: CfgNode, data_digest: str, from_scratch: bool) -> None:
        if from_scratch:  # An earlier start may have logged steps, and saved none.
            for log in [*self.path.glob("metrics.json"), *self.path.glob("events.out.tfevents.*")]:
                log.unlink()
        identity = {"format_version": FORMAT_VERSION, "config": portable_settings(cfg), "data": data_digest}
        write_json(self._identity_file, identity)
        write_text(self.path / "config.yaml", cfg.dump())

    def checkpoints(self) -> list[Path]:
        return sorted(self.path.glob("checkpoint_*.pth"))

    def save_checkpoint(self, steps_done: int, state: dict[str, Any], keep: int) -> Path:
        path = self.path / f"checkpoint_{steps_done:09d}.pth"
        with saving(path) as temporary:
            torch.save({"format_version": FORMAT_VERSION, "steps_done": steps_done, **state}, temporary)
        for old in self.checkpoints()[: -max(keep, 1)]:
            old.unlink()
        return path

    def read_last_checkpoint(self) -> tuple[Path, dict[str, Any]] | None:
        if not self.checkpoints():
            return None
        path = self.checkpoints()[-1]
        state = read_torch_file(path)
        with reading(path, "a checkpoint"):
            check_version(state["format_version"], path)
        return path, state
