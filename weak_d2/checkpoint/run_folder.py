"""The folder of one training run: who may write there, and whether a command goes on with the same run."""

import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from detectron2.config import CfgNode

from ..config.settings import Settings
from ..utils.choices import IMPORT_ADVICE
from ..utils.errors import UserError, reading, some_of
from ..utils.files import PARTIAL, read_json, to_json
from ..utils.job import locked
from ..utils.outputs import OutputFolder, is_unused, refuse_links
from .checkpointer import list_checkpoints
from .model_file import MODEL_FILE, StoredConfig

INFERENCE, REPORT, LOG, METRICS = "inference", "report.html", "log.txt", "metrics.json"
SOURCES = "sources.json"  # A run that has earlier stages writes this first.
_RECORD, _CONFIG = "run.json", "config.yaml"
_RESULT = re.compile(r"scores\.json|answers\.json|comp3_det_.*\.txt")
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


class RunRecord(NamedTuple):
    config: StoredConfig
    data_digest: str


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    def read_record(self) -> RunRecord | None:
        """None unless a run was begun here. Other programs write a run.json too."""
        file = self.path / _RECORD
        try:
            fields = read_json(file)
            is_ours = fields["config"]["WEAK.METHOD"] and isinstance(fields["data"], str)
        except UserError, LookupError, TypeError:
            return None
        with reading(file, "a run's record"):
            return RunRecord(StoredConfig.from_fields(fields, file), fields["data"]) if is_ours else None

    def adopt_format_1_files(self) -> None:
        """Those runs kept no ledger. They began in an empty folder, so the files of these names are theirs."""
        if (
            (record := self.read_record())
            and record.config.version == 1
            and not OutputFolder(self.path).ledger.exists()
        ):
            results = [file for file in (self.path / INFERENCE).rglob("*") if _RESULT.fullmatch(file.name)]
            for file in [*results, *(self.path / name for name in (MODEL_FILE, REPORT, _RECORD))]:
                if file.is_file():
                    OutputFolder(file.parent).record(file.name, file)

    def has_weights(self) -> bool:
        return bool(list_checkpoints(self.path)) or (self.path / MODEL_FILE).exists()

    def refuse_misuse(self, resume: bool) -> None:
        begun = self.read_record() is not None
        if resume and not begun:
            raise UserError(f"{self.path}: there is no run here to resume. Leave out --resume to start one.")
        never_saved = begun and not self.has_weights()
        if not resume and not never_saved and not self._awaits_last_stage() and not is_unused(self.path, INFERENCE):
            raise self._in_use(begun)
        refuse_links(self.path / LOG, self.path / METRICS)
        self.adopt_format_1_files()
        OutputFolder(self.path).require_writable([MODEL_FILE, REPORT])
        self.require_own_results()

    def _in_use(self, can_go_on: bool) -> UserError:
        mend = "Add --resume to go on with it, or choose" if can_go_on else "Choose"
        return UserError(f"{self.path} is already in use. {mend} another folder.")

    def _awaits_last_stage(self) -> bool:
        return OutputFolder(self.path).owns(SOURCES) and self.read_record() is None and not self.has_weights()

    def refuse_misuse_by_stages(self, resume: bool) -> bool:
        """Returns whether the last stage, which is the folder's own run, has begun."""
        begun = self.read_record() is not None
        if not resume and (begun or self._awaits_last_stage()):
            raise self._in_use(can_go_on=True)
        if not self._awaits_last_stage():
            self.refuse_misuse(resume)
        return begun

    def require_own_results(self) -> None:
        for file in (self.path / INFERENCE).rglob("*"):
            if _RESULT.fullmatch(file.name):
                OutputFolder(file.parent).require_writable([file.name])

    @contextmanager
    def locked(self) -> Iterator[None]:
        with locked(self.path / ".weak-d2-lock"):
            for leftover in self.path.iterdir():
                if PARTIAL.fullmatch(leftover.name):
                    leftover.unlink()
            yield

    def seed(self, wanted: int) -> int:
        """A negative one is drawn once per run."""
        if wanted >= 0:
            return wanted
        return record.config.settings["SEED"] if (record := self.read_record()) else secrets.randbits(31)

    def check_same_run(self, cfg: CfgNode, data_digest: str, upgraded: Settings) -> None:
        """`upgraded` replaces stored settings whose meaning has changed since."""
        record, settings = self.read_record(), StoredConfig.of(cfg).settings
        assert record
        if record.data_digest != data_digest:
            raise UserError(
                f"{self.path} was trained on other images, tags, boxes or proposals. Start a new run in another folder."
            )
        stored = record.config.needed_settings(cfg) | upgraded
        if unknown := sorted(stored.keys() - settings.keys()):
            raise UserError(f"{self.path} was trained with the unknown keys {some_of(unknown)}. {IMPORT_ADVICE}")
        changes = [
            f"{key} was {value!r}"
            for key, value in stored.items()
            if to_json(settings[key]) != to_json(value) and not key.startswith(_FREE_ON_RESUME)
        ]
        if changes:
            raise UserError(f"{self.path} was trained with another config: {some_of(changes)}.")

    def begin(self, cfg: CfgNode, data_digest: str, resume: bool) -> None:
        folder = OutputFolder(self.path)
        if not resume:
            folder.write_text(_RECORD, to_json(StoredConfig.of(cfg).as_fields() | {"data": data_digest}) + "\n")
        if folder.may_write(_CONFIG):  # It is only for reading, so one that was edited can stay.
            folder.write_text(_CONFIG, cfg.dump())
