"""Putting the data that a config names into Detectron2's catalogs."""

import logging
import math

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog

from ..errors import UserError, some_of
from .dataset import Dataset, open_data

logger = logging.getLogger(__name__)
MAX_PROBLEMS_SHOWN = 20


class _Registered:
    """A catalog entry made here. It remembers the program's own entry, so that it can be made again."""

    def __init__(self, dataset: Dataset, foreign: Dataset | None) -> None:
        self.dataset, self.foreign = dataset, foreign

    def __call__(self) -> list[dict[str, object]]:
        return [dict(record) for record in self.dataset.records]


def _open_foreign(name: str) -> Dataset | None:
    """A data set that Detectron2 or the program registered, with tags from its boxes' classes."""
    if name not in DatasetCatalog:
        return None
    if isinstance(entry := DatasetCatalog[name], _Registered):
        return entry.foreign
    metadata = MetadataCatalog.get(name)
    if metadata.get("dirname") and metadata.get("year"):  # The stock VOC loader drops `difficult`, or crashes.
        return open_data(f"{metadata.dirname}:{metadata.split}")
    classes = metadata.get("thing_classes")
    if not classes:
        raise UserError(f"The data set {name} needs `thing_classes` in its metadata.")
    records = []
    for index, record in enumerate(DatasetCatalog.get(name)):
        boxes = record.get("annotations", [])
        tags = record.get("tags", sorted({box["category_id"] for box in boxes if not box.get("difficult")}))
        if strange := {*tags, *(box["category_id"] for box in boxes)} - set(range(len(classes))):
            raise UserError(f"{name}: {record['file_name']} has class {some_of(strange)}, of {len(classes)} classes.")
        records.append({"image_id": index, **record, "tags": tags, "annotations": boxes})
    return Dataset(name, "a registered data set", list(classes), records)


def raise_problems(name: str, problems: list[str]) -> None:
    if problems:
        more = len(problems) - MAX_PROBLEMS_SHOWN
        lines = problems[:MAX_PROBLEMS_SHOWN] + [f"... and {more} more, which the `check` command lists."] * (more > 0)
        raise UserError("\n  ".join([f"{name} has {len(problems)} problem{'s' * (len(problems) > 1)}:", *lines]))


def _register(name: str, dataset: Dataset, foreign: Dataset | None) -> None:
    metadata = MetadataCatalog.get(name).as_dict() if foreign else {}
    if foreign and foreign.classes != dataset.classes:  # These describe the old indices.
        metadata = {k: v for k, v in metadata.items() if not k.startswith("thing_") and k != "json_file"}
    MetadataCatalog.pop(name, None)
    MetadataCatalog.get(name).set(**metadata | dataset.metadata | {"thing_classes": dataset.classes})
    DatasetCatalog.pop(name, None)
    DatasetCatalog.register(name, _Registered(dataset, foreign))


def _set_schedule(cfg: CfgNode, images: int) -> None:
    solver = cfg.SOLVER
    if solver.IMS_PER_BATCH < 1 or (solver.MAX_ITER < 1 and solver.EPOCHS <= 0):
        raise UserError("SOLVER.IMS_PER_BATCH, and SOLVER.MAX_ITER or SOLVER.EPOCHS, must be above 0.")
    steps_per_epoch = images / solver.IMS_PER_BATCH
    if solver.MAX_ITER < 1:
        fewest, most = solver.ITER_RANGE
        solver.MAX_ITER = min(max(math.ceil(solver.EPOCHS * steps_per_epoch), fewest), most)
    solver.WARMUP_ITERS = solver.WARMUP_ITERS or round(solver.WARMUP_SHARE * solver.MAX_ITER)
    steps = solver.STEPS or sorted({math.ceil(epoch * steps_per_epoch) for epoch in solver.STEP_EPOCHS})
    solver.STEPS = tuple(step for step in steps if step < solver.MAX_ITER)


def register_data(cfg: CfgNode) -> None:
    """Register `DATASETS.TRAIN` and `DATASETS.TEST` under one list of classes, and complete `cfg` from them.

    That sets `WEAK.CLASSES` where it is empty, the class count, and a schedule that was given in epochs.
    """
    names = list(dict.fromkeys((*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST)))
    foreign = {name: _open_foreign(name) for name in names}
    datasets = {name: foreign[name] or open_data(name, cfg.WEAK.HOLD_OUT) for name in names}
    sources = cfg.DATASETS.TRAIN or cfg.DATASETS.TEST
    found = {label.casefold(): label for name in sources for label in datasets[name].classes}
    classes = [str(name) for name in cfg.WEAK.CLASSES] or list(found.values())
    known = {name.casefold() for name in classes}
    for name, dataset in datasets.items():
        raise_problems(name, dataset.problems)
        if not dataset.records:
            raise UserError(f"{name} holds no images.")
        used = {dataset.classes[tag] for record in dataset.records for tag in record["tags"]}
        others = sorted(label for label in used if label.casefold() not in known)
        if others and len(others) == len(used):
            raise UserError(f"{name} has none of the classes {some_of(classes)}. It has {some_of(others)}.")
        for note in dataset.notes + [f"Not among the model's classes, so ignored: {some_of(others)}."] * bool(others):
            logger.info("%s: %s", name, note)
        _register(name, dataset.with_classes(classes), foreign[name])

    was_frozen = cfg.is_frozen()
    cfg.defrost()
    cfg.WEAK.CLASSES = classes
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(classes)
    if cfg.DATASETS.TRAIN:
        _set_schedule(cfg, sum(len(datasets[name].records) for name in cfg.DATASETS.TRAIN))
    if was_frozen:
        cfg.freeze()
