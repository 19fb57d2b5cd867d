"""A run's note of what it learnt from and how, which `--from` builds on."""

import logging
from pathlib import Path
from typing import NamedTuple

from detectron2.config import CfgNode
from detectron2.utils import comm

from weak_d2.checkpoint.run_folder import SOURCES
from weak_d2.data.catalog import training_records
from weak_d2.data.names import absolute_name
from weak_d2.utils.digests import content_digest
from weak_d2.utils.errors import UserError, reading
from weak_d2.utils.files import read_json, to_json
from weak_d2.utils.outputs import OutputFolder

from ..data.given_boxes import is_boxed

logger = logging.getLogger(__name__)


def _is_there(name: str | None) -> bool:
    try:
        return bool(name and absolute_name(name))
    except UserError as error:
        logger.warning("%s The earlier run used that; this one cannot.", error)
        return False


class Sources(NamedTuple):
    data: str | None = None
    val: str | None = None
    config: str | None = None
    boxes: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    boxed_images: tuple[str, ...] = ()  # Their digests.

    @classmethod
    def beside(cls, model: Path) -> Sources:
        if not (file := model.with_name(SOURCES)).exists():
            return cls()
        with reading(file, "a run's sources"):
            return cls(**read_json(file))

    def still_there(self) -> Sources:
        data, val = (name if _is_there(name) else None for name in (self.data, self.val))
        return self._replace(data=data, val=val, boxes=tuple(filter(_is_there, self.boxes)))

    def write(self, cfg: CfgNode) -> None:
        """Into the folder of the run of `cfg`, whose data is registered."""
        boxed = tuple(content_digest(record["file_name"]) for record in training_records(cfg) if is_boxed(record))
        if comm.is_main_process():
            OutputFolder(cfg.OUTPUT_DIR).write_text(
                SOURCES, to_json(self._replace(boxed_images=boxed)._asdict()) + "\n"
            )
