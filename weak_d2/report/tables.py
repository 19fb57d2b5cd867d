"""Predictions as tables for a spreadsheet."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ..engine.method import Method, Prediction

type Rows = Iterator[list[Any]]


def finding_rows(method: Method, places: list[str], predictions: Iterable[Prediction]) -> Rows:
    """`places` are the keys that tell the predictions apart. A classifier's image without an answer has a row too."""
    yield [*places, "label", "score", "x0", "y0", "x1", "y1"]
    for prediction in predictions:
        rows = [[each["label"], round(each["score"], 4), *each["box"]] for each in method.findings(prediction)]
        for row in rows or [[None] * 6] * method.one_tag_per_image:
            yield [*map(prediction.get, places), *row]


def count_rows(method: Method, places: list[str], predictions: Iterable[Prediction], classes: list[str]) -> Rows:
    yield [*places, *(f"{name} (class)" if name in places else name for name in classes)]
    for prediction in predictions:
        counts = Counter(each["label"] for each in method.findings(prediction))
        yield [*map(prediction.get, places), *(counts[name] for name in classes)]


def _inert(cell: Any) -> Any:
    """A spreadsheet would run these as formulas."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def write_table(path: Path, rows: Rows) -> None:
    """With the mark by which Excel knows UTF-8."""
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_STRINGS).writerows(map(_inert, row) for row in rows)
