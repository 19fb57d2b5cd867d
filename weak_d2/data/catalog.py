"""Putting data into Detectron2's catalogs."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog

from ..utils.errors import UserError, counted, some_of
from .dataset import Dataset, Record, open_data
from .hold_out import HoldOut
from .stock import CocoFile, open_registered, with_tags_as_boxes

logger = logging.getLogger(__name__)
MAX_PROBLEMS_SHOWN = 20


class _Entry:
    """A catalog entry made here. It remembers the program's own entry, so that it can be made again."""

    def __init__(self, dataset: Dataset, foreign: Dataset | None) -> None:
        self.dataset, self.foreign = dataset, foreign

    def __call__(self) -> list[Record]:
        return [dict(record) for record in self.dataset.records]


def _open_foreign(name: str) -> Dataset | None:
    """A data set that Detectron2 or the program registered."""
    if name not in DatasetCatalog:
        return None
    return entry.foreign if isinstance(entry := DatasetCatalog[name], _Entry) else open_registered(name)


def training_records(cfg: CfgNode) -> list[Record]:
    return [*DatasetCatalog.get(name) for name in cfg.DATASETS.TRAIN]


def open_named(name: str) -> Dataset:
    """A registered data set, or a `DATA` string."""
    return _open_foreign(name) or open_data(name)


def raise_problems(name: str, problems: list[str]) -> None:
    if problems:
        more = len(problems) - MAX_PROBLEMS_SHOWN
        lines = problems[:MAX_PROBLEMS_SHOWN] + [f"... and {more} more, which the `check` command lists."] * (more > 0)
        raise UserError("\n  ".join([f"{name} has {counted(len(problems), 'problem')}:", *lines]))


def _register(name: str, dataset: Dataset, foreign: Dataset | None) -> None:
    metadata = dataset.metadata
    if foreign and (foreign.classes, len(foreign.records)) != (dataset.classes, len(dataset.records)):
        metadata = {k: v for k, v in metadata.items() if not k.startswith("thing_") and k != "json_file"}
    MetadataCatalog.pop(name, None)
    MetadataCatalog.get(name).set(**{"json_file": CocoFile(name)} | metadata | {"thing_classes": dataset.classes})
    DatasetCatalog.pop(name, None)
    DatasetCatalog.register(name, _Entry(dataset, foreign))


def narrow(name: str, records: list[Record], note: str) -> None:
    """Keep only these of a registered data set's records, and say so beside its scores."""
    entry = DatasetCatalog[name]
    metadata = entry.dataset.metadata | {"score_note": note}
    _register(name, replace(entry.dataset, records=records, metadata=metadata), entry.foreign)


def _distinct(names: Sequence[str]) -> list[str]:
    return list({name.casefold(): name for name in names}.values())


def register_datasets(
    training: Sequence[str],
    testing: Sequence[str],
    *,
    classes: Sequence[str] = (),
    known_classes: Sequence[str] = (),
    hold_out: HoldOut | None = None,
    has_negatives: bool = True,
    tags_as_boxes: bool = False,
    amend: Callable[[list[Dataset]], list[Dataset]] = list,
) -> list[str]:
    """Register them all under one list of classes, and return that.

    It is `classes` if given; else `known_classes`, if they include all that the training images have; else those.
    `amend` may change the training sets first.
    """
    names = list(dict.fromkeys((*training, *testing)))
    foreign = {name: _open_foreign(name) for name in names}
    wanted = [*classes, *known_classes]
    datasets = {n: foreign[n] or open_data(n, hold_out, has_negatives=has_negatives, classes=wanted) for n in names}
    datasets |= zip(training, amend([datasets[name] for name in training]), strict=True)
    learnt = {label.casefold() for name in training for label in datasets[name].tagged_classes()}
    if not classes and known_classes and learnt <= set(map(str.casefold, known_classes)):
        classes = known_classes
    # A program's own list stays whole, since its other parts may count on it.
    classes = list(classes) or _distinct(
        [
            label
            for name in training or testing
            for label in datasets[name].classes
            if foreign[name] or not learnt or label.casefold() in learnt
        ]
    )
    known = {label.casefold() for label in classes}
    unlearnt = [
        label for label in classes if training and label.casefold() not in learnt and label not in known_classes
    ]
    for name, dataset in datasets.items():
        raise_problems(name, dataset.problems)
        if not dataset.records:
            raise UserError(f"{name} holds no images.")
        used = dataset.tagged_classes()
        others = [label for label in used if label.casefold() not in known]
        if others and len(others) == len(used):
            raise UserError(f"{name} has none of the classes {some_of(classes)}. It has {some_of(others)}.")
        for note in dataset.notes + [f"Not among the model's classes, so ignored: {some_of(others)}."] * bool(others):
            logger.info("%s: %s", name, note)
        matched = dataset.with_classes(classes, but=() if name in training else unlearnt)
        _register(name, with_tags_as_boxes(matched) if tags_as_boxes and name in training else matched, foreign[name])
    return classes


def load_dataset(data: str, classes: Sequence[str] = (), has_negatives: bool = True) -> list[Record]:
    """Register one `DATA` string under its own name, and return its records. For a LazyConfig."""
    register_datasets([], [data], classes=classes, has_negatives=has_negatives)
    return DatasetCatalog.get(data)
