"""What a run's last lines and the top of its report say of its boxes."""

from typing import Any

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog

from weak_d2.data.catalog import training_records
from weak_d2.data.dataset import true_boxes
from weak_d2.data.names import KEPT
from weak_d2.evaluation.scores import Scores

from ..data.given_boxes import is_boxed
from ..evaluation.estimate import Estimate, describe_unteachable

UNMEASURED = (
    "The boxes are unmeasured: image_mAP can be high while they are wrong. To measure and improve them, correct a few "
    "images from `boicr label RUN DATA -o PICKED --pick 20`, and run `boicr train --boxes PICKED --from RUN -o NEW`."
)
UNUSED = "{0} has boxes, which were not learnt from. To use them, add --boxes {0}"


def advise(estimate: dict[str, Any] | None, cfg: CfgNode, results: dict[str, Scores]) -> list[str]:
    records = training_records(cfg)
    if cfg.BOICR.TRAIN_ON_BOXES:
        return []
    boxed = {box.label for record in filter(is_boxed, records) for box in record["given_boxes"]}
    lines = describe_unteachable(records, cfg.WEAK.CLASSES, boxed)
    if not boxed:
        unused = (name for name in cfg.DATASETS.TRAIN if any(map(true_boxes, DatasetCatalog.get(name))))
        lines += [UNUSED.format(name.removesuffix(KEPT)) for name in unused]
    if estimate:
        lines.append(f"{Estimate(**estimate)} Boxes are shown from a score of {cfg.BOICR.KEEP_SCORE}.")
    elif all(scores.summary["mAP"] is None for scores in results.values()):
        lines.append(UNMEASURED)
    return lines
