"""Proposal files: Detectron2's and the authors' pickles, and Fast R-CNN's MATLAB files."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.structures import BoxMode
lazy from scipy.io import loadmat

from weak_d2.data.dataset import Record, comparable_id
from weak_d2.utils.errors import UserError, reading, some_of
from weak_d2.utils.pickles import read_pickle

MAX_PROPOSALS = 50_000


def _as_boxes(array: Any) -> np.ndarray:
    """As floats, since integers would truncate on resizing and wrap on flipping."""
    boxes = np.asarray(array, np.float32)
    if boxes.size and (boxes.shape[-1] != 4 or not np.isfinite(boxes).all()):
        raise ValueError("boxes must be rows of four finite numbers")
    return boxes.reshape(-1, 4)


def _read_pickle(path: Path) -> tuple[list[Any], list[np.ndarray]]:
    content = read_pickle(path)
    boxes = [_as_boxes(each) for each in content["boxes"]]
    if content.get("bbox_mode") == BoxMode.XYWH_ABS:
        boxes = [BoxMode.convert(each, BoxMode.XYWH_ABS, BoxMode.XYXY_ABS) for each in boxes]
    if (scores := content.get("objectness_logits", content.get("scores"))) is not None:
        orders = (np.argsort(-np.asarray(each, float).ravel(), kind="stable") for each in scores)
        boxes = [each[order] for each, order in zip(boxes, orders, strict=True)]
    return list(content["indexes" if "indexes" in content else "ids"]), boxes


def _read_matlab(path: Path, records: list[Record]) -> tuple[list[Any], list[np.ndarray]]:
    content = loadmat(path)
    if content["boxes"].dtype == object:  # A whole set: y0, x0, y1, x1, from 1.
        boxes = [_as_boxes(each)[:, [1, 0, 3, 2]] - 1 for each in content["boxes"].ravel()]
    else:  # One image: x0, y0, x1, y1, from 0.
        boxes = [_as_boxes(content["boxes"])]
    if "images" in content:
        return [np.ravel(name)[0] for name in content["images"].ravel()], boxes
    if len(boxes) != len(records):
        raise UserError(f"{path} names no images, and has boxes for {len(boxes)} where the data has {len(records)}.")
    return [record["image_id"] for record in records], boxes


def attach_proposals(records: list[Record], path: Path, limit: int) -> list[Record]:
    """The records with `proposal_boxes` from the file: the best `limit`, if it has scores."""
    with reading(path, "a proposal file"):
        ids, boxes = _read_matlab(path, records) if path.suffix.lower() == ".mat" else _read_pickle(path)
        by_id = dict(zip(map(comparable_id, ids), boxes, strict=True))
    if max(map(len, boxes), default=0) > MAX_PROPOSALS:
        raise UserError(f"{path}: an image has more than the limit of {MAX_PROPOSALS:,} proposals.")
    if missing := [record["image_id"] for record in records if comparable_id(record["image_id"]) not in by_id]:
        raise UserError(f"{path} has no proposals for {some_of(missing)}.")
    return [record | {"proposal_boxes": by_id[comparable_id(record["image_id"])][:limit]} for record in records]


def pickle_proposals(records: list[Record], boxes: list[np.ndarray]) -> bytes:
    """In Detectron2's format. Falling scores keep the order through its loader."""
    ranks = [-np.arange(len(each), dtype=np.float32) for each in boxes]
    return pickle.dumps({"ids": [record["image_id"] for record in records], "boxes": boxes, "objectness_logits": ranks})
