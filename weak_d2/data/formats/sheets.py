"""A table from a CSV or TSV file, a workbook or JSON records: its header, and the rows below it."""

import csv
import datetime
import io
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

lazy from python_calamine import CalamineWorkbook

from ...utils.errors import UserError, reading, some_of
from ...utils.files import read_lines, read_text, to_json
from ..folder import Folder, backwards
from ..images import IMAGE_SUFFIXES
from ..listing import NotAnnotations
from ..names import Options

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", ".jsonl", *_WORKBOOKS)
MAX_WORKBOOK_BYTES = 2**28
DELIMITERS = "\t;,"
FILE_HEADER = re.compile(r"(file|image|img|photo|picture)[ _-]?(name|path|file|id)?s?|paths?|id", re.IGNORECASE)
TAG_HEADER = re.compile(
    r"(tags?|labels?|class(es)?|categor(y|ies)|species|keywords?)([ _-]?(names?|\d+))?", re.IGNORECASE
)


class Row(NamedTuple):
    line: int
    cells: list[str]

    def get(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Table(NamedTuple):
    path: Path
    header: list[str]  # Empty if there is none.
    rows: list[Row]

    @property
    def width(self) -> int:
        return len(self.header) or max((len(row.cells) for row in self.rows), default=0)

    def column(self, index: int) -> list[str]:
        return [row.get(index) for row in self.rows]

    def title(self, index: int) -> str:
        return self.header[index] if index < len(self.header) else ""


def is_image_name(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES) or cell.lower().partition("?")[0].endswith(IMAGE_SUFFIXES)


def names_an_image(cell: str, folder: Folder) -> bool:
    """Whether an image of the folder has this name, with or without its extension."""
    return backwards((cell.replace("\\", "/").rpartition("/")[2],)) in folder.images_by_ending


def _as_text(value: Any) -> str:
    if isinstance(value, list | dict):
        return to_json(value)
    if isinstance(value, float) and value.is_integer():  # A workbook has no other numbers.
        return str(int(value))
    return "" if value is None else value.isoformat() if isinstance(value, datetime.date) else str(value).strip()


def from_records(path: Path, records: list[Any]) -> Table:
    if not records or not all(isinstance(record, dict) for record in records):
        raise NotAnnotations(f"{path} holds no records of images.")
    if {"file", "width", "height"} <= records[0].keys() and records[0].keys() & {"detections", "top5"}:
        raise NotAnnotations(f"{path} holds a model's predictions, not tags. `boicr score` takes those.")
    # Label Studio keeps a task's image one level down.
    records = [record | (record["data"] if isinstance(record.get("data"), dict) else {}) for record in records]
    header = list({**dict.fromkeys(record) for record in records})
    with reading(path, "JSON records"):
        return Table(
            path, header, [Row(n, [_as_text(each.get(key)) for key in header]) for n, each in enumerate(records, 1)]
        )


def _parse(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    return [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]


def _fitness(rows: list[Row]) -> tuple[int, int, int]:
    """The right delimiter sets file names apart, and a header's words."""
    names = [cell for row in rows if len(row.cells) > 1 for cell in row.cells if is_image_name(cell)]
    whole_names = sum(2 - any(delimiter in name for delimiter in DELIMITERS) for name in names)
    words = sum(bool(FILE_HEADER.fullmatch(c) or TAG_HEADER.fullmatch(c)) for row in rows[:20] for c in row.cells)
    return words, whole_names, sum(len(row.cells) > 1 for row in rows)


def _find_header(path: Path, rows: list[Row], folder: Folder) -> Table | None:
    """None if no cell names an image. Above the header there may be a title."""
    rows = [row for row in rows if any(row.cells)]
    cells = [(index, column, cell) for index, row in enumerate(rows[:200]) for column, cell in enumerate(row.cells)]
    first = next(((i, c) for i, c, cell in cells if is_image_name(cell)), None)
    has_extensions = first is not None
    first = first or next(((i + 1, c) for i, c, cell in cells if FILE_HEADER.fullmatch(cell)), None)
    first = first or next(((i, c) for i, c, cell in cells if cell and names_an_image(cell, folder)), None)
    if first is None:
        return None
    start, column = first
    above = [i for i in range(start) if sum(map(bool, rows[i].cells)) > 1 and rows[i].get(column)]
    named = [i for i in range(start) if FILE_HEADER.fullmatch(rows[i].get(column))]
    # Without extensions, the rows of missing images look like headers.
    if headers := named or (above if has_extensions else above[:1]):
        header = rows[headers[-1]].cells
        return Table(
            path, header, [row for row in rows[headers[-1] + 1 :] if row.cells != header]
        )  # Joined tables repeat it.
    return Table(path, [], rows[start:])


def _read_sheets(path: Path) -> dict[str, list[Row]]:
    if path.suffix.lower() in _WORKBOOKS:
        with reading(path, "a workbook", MAX_WORKBOOK_BYTES), CalamineWorkbook.from_path(path) as book:
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                for name in book.sheet_names
            }
        return {
            name: [Row(n, [*map(_as_text, cells)]) for n, cells in enumerate(rows, 1)] for name, rows in sheets.items()
        }
    text = read_text(path, "a table")
    with reading(path, "a table"):
        return {"": _parse(text, max(DELIMITERS, key=lambda delimiter: _fitness(_parse(text[:20_000], delimiter))))}


def read(path: Path, folder: Folder, options: Options) -> Table:
    if path.suffix.lower() == ".jsonl":
        with reading(path, "JSON lines"):
            return from_records(path, [json.loads(line) for line in read_lines(path)])
    sheets = _read_sheets(path)
    if "sheet" in options and options["sheet"] not in sheets:
        raise UserError(f"{path} has no sheet {options['sheet']!r}, but {some_of(map(repr, sheets))}.")
    wanted = [options["sheet"]] if "sheet" in options else list(sheets)
    tables = {name: table for name in wanted if (table := _find_header(path, sheets[name], folder))}
    if len(tables) > 1:
        raise UserError(
            f"{path}: the sheets {some_of(tables)} all list images. Give one, as {path}#sheet={next(iter(tables))}."
        )
    if not tables:
        raise NotAnnotations(f"{path}: no column holds image files. Start the table with the header `file,tags`.")
    return next(iter(tables.values()))
