"""Training an earlier stage's model, and having it find boxes for the images that have only tags."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm

from weak_d2.checkpoint.run_folder import RunFolder
from weak_d2.data.dataset import Record
from weak_d2.engine.inference import Inference
from weak_d2.engine.method import method_of
from weak_d2.engine.trainer import Trainer
from weak_d2.engine.training import training_run
from weak_d2.ops.boxes import rounded
from weak_d2.utils.digests import content_digest

from ..data.given_boxes import GivenBox, is_boxed
from ..evaluation.evaluator import read_output
from ..evaluation.metrics import Detections

LEAST_SCORE = 0.3  # Of a pseudo-box, as a share of its model's threshold.


def run_stage(cfg: CfgNode, folder: Path) -> Trainer:
    """Train, or go on with what an earlier attempt began. Nothing is scored."""
    cfg = cfg.clone()
    cfg.OUTPUT_DIR, cfg.DATASETS.TEST = str(folder), ()
    resume = comm.all_gather(RunFolder(folder).read_record() is not None)[0]
    with training_run(cfg, resume, keeps_protocol=False) as trainer:
        trainer.train()
    return trainer


def detect(cfg: CfgNode, model: Any, records: list[Record], classes: list[str]) -> list[tuple[Detections, Detections]]:
    """Each image's detections and best boxes, in every process. They are numbered by `classes`, not the model's."""
    inference, mapper = Inference(cfg, model.eval()), method_of(cfg).build_mapper(cfg, is_train=False)
    mapper.prepare(model, records)
    wanted = {name.casefold(): index for index, name in enumerate(classes)}
    numbers = np.array([wanted.get(name.casefold(), -1) for name in cfg.WEAK.CLASSES])

    def run(record: Record) -> tuple[Detections, ...]:
        renumbered = (
            each._replace(classes=numbers[each.classes]) for each in read_output(inference([mapper(record)])[0])
        )
        return tuple(
            each.select(np.isin(each.classes, record["tags"]) | (is_boxed(record) & (each.classes >= 0)))
            for each in renumbered
        )

    rank, processes = comm.get_rank(), comm.get_world_size()
    shares = comm.all_gather(list(inference.runtime.map(run, records[rank::processes], "Finding boxes")))
    return [shares[index % processes][index // processes] for index in range(len(records))]


class Labeller(NamedTuple):
    """A model that finds boxes for tags. Its boxes are about as often right as wrong at a score of `threshold`."""

    cfg: CfgNode
    model: Any
    threshold: float
    teaches_extents: bool = True

    def knows(self, name: str) -> bool:
        return name.casefold() in map(str.casefold, self.cfg.WEAK.CLASSES)

    def label(self, records: list[Record], classes: list[str], wanted: set[int]) -> dict[str, list[GivenBox]]:
        """Boxes for those of each image's tags that are `wanted`, under its digest."""
        tagged: list[Record] = [
            each | {"tags": tags} for each in records if (tags := sorted(wanted.intersection(each["tags"])))
        ]
        return {
            content_digest(record["file_name"]): [*self._boxes(*found, tag, classes[tag]) for tag in record["tags"]]
            for record, found in zip(tagged, detect(self.cfg, self.model, tagged, classes), strict=True)
        }

    def _boxes(self, found: Detections, best: Detections, tag: int, name: str) -> list[GivenBox]:
        """Doubtful ones teach low scores. A threshold would teach them as background, though many are objects."""
        own = found if tag in found.classes else best
        own = own.select(own.classes == tag)
        scores = own.scores / max(self.threshold, 1e-6)
        scores = scores / np.clip(scores.max(initial=0), 1e-6, 1) ** 0.7  # The tag says that there is one.
        confidences = (scores / 1.1).clip(max=1) ** 1.5
        kept = scores > LEAST_SCORE
        return [
            GivenBox(rounded(b), name.casefold(), round(float(c), 2), self.teaches_extents)
            for b, c in zip(own.boxes[kept], confidences[kept], strict=True)
        ]
