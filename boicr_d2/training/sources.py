"""A run's note of what it learnt from, which `--from` builds on."""

import logging
from pathlib import Path

from weak_d2.checkpoint.run_folder import SOURCES
from weak_d2.data.names import absolute_name
from weak_d2.utils.digests import content_digest
from weak_d2.utils.errors import UserError
from weak_d2.utils.files import read_json

from ..data.given_boxes import open_corrected

logger = logging.getLogger(__name__)


def earlier_sources(model: Path) -> tuple[str | None, list[str]]:
    """The data and the boxes that a run learnt from, so that the next one does not forget them."""
    if not (file := model.with_name(SOURCES)).exists():
        return None, []
    sources = read_json(file)

    def is_there(name: str | None) -> bool:
        try:
            return bool(name and absolute_name(name))
        except UserError as error:
            logger.warning("%s The earlier model learnt from that; this one cannot.", error)
            return False

    return sources["data"] if is_there(sources["data"]) else None, [*filter(is_there, sources["boxes"])]


def boxed_before(model: Path) -> set[str]:
    """The digests of the images that its run had a person's boxes for."""
    return {
        content_digest(each["file_name"]) for name in earlier_sources(model)[1] for each in open_corrected(name).records
    }
