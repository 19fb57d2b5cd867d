"""Detections on disk: the VOC server's result files, COCO results, and our own predictions.json."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from weak_d2.data.dataset import Dataset, Record, comparable_id
from weak_d2.data.finder import ImageFinder
from weak_d2.data.folder import Folder
from weak_d2.data.words import clean
from weak_d2.utils.errors import UserError, reading, some_of
from weak_d2.utils.files import read_json, read_lines, safe_names
from weak_d2.utils.outputs import OutputFolder

from .metrics import Detections

VOC_ORIGIN = np.array([1, 1, 0, 0])  # VOC counts pixels from 1, and includes the last.
type Row = tuple[Any, int, list[float], float]  # image id, class, box, score


def write_voc_results(
    folder: OutputFolder, found: Detections, records: list[Record], classes: list[str], split: str
) -> None:
    for index, name in enumerate(safe_names(classes)):
        mine = found.select(found.classes == index)
        lines = (
            f"{records[image]['image_id']} {score:.9g} {x0:.2f} {y0:.2f} {x1:.2f} {y1:.2f}\n"
            for image, score, (x0, y0, x1, y1) in zip(
                mine.images.tolist(), mine.scores.tolist(), (mine.boxes + VOC_ORIGIN).tolist(), strict=True
            )
        )
        folder.write_text(f"comp3_det_{safe_names([split])[0]}_{name}.txt", lines)


def _voc_rows(folder: Path, classes: list[str]) -> Iterator[Row]:
    names = [f"_{name.casefold()}" for name in safe_names(classes)]
    seen: dict[int, Path] = {}
    for file in Folder(folder).files(".txt"):
        fitting = [index for index, name in enumerate(names) if f"_{clean(file.stem).casefold()}".endswith(name)]
        if not fitting:
            continue
        label = max(fitting, key=lambda index: len(names[index]))  # `hot_dog` is not `dog`.
        if seen.setdefault(label, file) != file:
            raise UserError(f"{seen[label]} and {file} are both results for {classes[label]}.")
        with reading(file, "lines of an image id, a score and a box"):
            for line in read_lines(file):
                image_id, score, x0, y0, x1, y1 = line.rsplit(maxsplit=5)
                yield image_id, label, [float(x0) - 1, float(y0) - 1, float(x1), float(y1)], float(score)
    if not seen:
        raise UserError(f"{folder} holds no result file such as comp3_det_test_{classes[0]}.txt.")


def _coco_rows(path: Path, results: list[Any], dataset: Dataset) -> Iterator[Row]:
    """Categories are the data's own ids if it is COCO JSON, and else count its classes from 1."""
    names = dataset.metadata.get("category_names") or {str(i + 1): name for i, name in enumerate(dataset.classes)}
    labels = {id: dataset.classes.index(clean(name)) for id, name in names.items() if clean(name) in dataset.classes}
    for result in results:
        if str(result["category_id"]) not in labels:
            raise UserError(f"{path}: {dataset.name} has no category {result['category_id']}.")
        x, y, width, height = map(float, result["bbox"])
        yield (
            result["image_id"],
            labels[str(result["category_id"])],
            [x, y, x + width, y + height],
            float(result["score"]),
        )


def _prediction_rows(path: Path, entries: list[Any], dataset: Dataset) -> Iterator[Row]:
    """Its files may have been named from another working folder. Images and classes that the data lacks are ignored."""
    ids = {os.path.abspath(record["file_name"]): record["image_id"] for record in dataset.records}
    root = Path(os.path.commonpath([os.path.dirname(file) for file in ids]))
    names = [entry["file"] for entry in entries]
    elsewhere = ImageFinder(Folder(root), root / path.name).find_all(name for name in names if not os.path.exists(name))
    by_id = {
        ids.get(os.path.abspath(elsewhere.get(name, name))): entry for name, entry in zip(names, entries, strict=True)
    }
    if missing := [file for file, id in ids.items() if id not in by_id]:
        raise UserError(f"{path} has no entry for {some_of(missing, 3)}, of {dataset.name}.")
    labels = {name.casefold(): index for index, name in enumerate(dataset.classes)}
    for id in ids.values():
        for found in by_id[id]["detections"]:
            if found["label"].casefold() in labels:
                yield id, labels[found["label"].casefold()], [*map(float, found["box"])], float(found["score"])


def _json_rows(path: Path, dataset: Dataset) -> list[Row]:
    content = read_json(path)
    with reading(path, "COCO results or predictions.json"):
        return list(
            (_prediction_rows if content and "detections" in content[0] else _coco_rows)(path, content, dataset)
        )


def read_results(path: Path, dataset: Dataset) -> Detections:
    path = path / "predictions.json" if (path / "predictions.json").is_file() else path
    rows = list(_voc_rows(path, dataset.classes)) if path.is_dir() else _json_rows(path, dataset)
    ids, classes, boxes, scores = zip(*rows, strict=True) if rows else [()] * 4
    known = {comparable_id(record["image_id"]): index for index, record in enumerate(dataset.records)}
    index = {id: known.get(comparable_id(id)) for id in set(ids)}
    if strange := [str(id) for id, position in index.items() if position is None]:
        raise UserError(
            f"{path} has detections in {len(strange)} images that {dataset.name} lacks, such as {min(strange)}."
        )
    found = Detections(
        np.array([index[id] for id in ids], int), np.array(classes, int), np.reshape(boxes, (-1, 4)), np.array(scores)
    )
    if not (np.isfinite(found.boxes).all() and np.isfinite(found.scores).all()):
        raise UserError(f"{path} has a box or a score that is not finite.")
    return found
