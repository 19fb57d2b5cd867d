"""A CSV or TSV table of files and tags: tags in one cell, one row per tag, or a 0/1 column per class."""

import csv
import io
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ...errors import UserError, reading, some_of
from ...images import IMAGE_SUFFIXES, PHONE_SUFFIXES
from ..listing import MAX_ANNOTATION_BYTES, SPLIT_NAMES, ImageFinder, Listing, Sample, clean

DELIMITERS = "\t;,"
FILE_HEADER = re.compile(r"(file|image|img|photo|picture)[ _-]?(name|path|file|id)?|path|id", re.IGNORECASE)
TAG_HEADER = re.compile(
    r"(tags?|labels?|class(es)?|categor(y|ies)|species|keywords?)([ _-]?(names?|\d+))?", re.IGNORECASE
)
SPLIT_HEADER = re.compile(r"split|subset|set", re.IGNORECASE)
FLAGS = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "y", "x"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "no", "n", "-1", ""), False),
}


class Row(NamedTuple):
    line: int
    cells: list[str]

    def get(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def _is_image(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES + PHONE_SUFFIXES)


def _parse(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    return [row for row in rows if any(row.cells)]


def _fitness(rows: list[Row]) -> tuple[int, int]:
    """The right delimiter sets file names apart, and a header's words."""
    names = [cell for row in rows if len(row.cells) > 1 for cell in row.cells if _is_image(cell)]
    whole_names = sum(2 - any(delimiter in name for delimiter in DELIMITERS) for name in names)
    words = sum(bool(FILE_HEADER.fullmatch(c) or TAG_HEADER.fullmatch(c)) for row in rows[:20] for c in row.cells)
    return words, whole_names


def _find_body(rows: list[Row], path: Path) -> tuple[list[str], list[Row], int]:
    """The header (empty if there is none), the rows below it, and the column of file names."""
    for index, row in enumerate(rows):
        if columns := [column for column, cell in enumerate(row.cells) if _is_image(cell)]:
            headers = [i for i in range(index) if sum(map(bool, rows[i].cells)) > 1 and rows[i].get(columns[0])]
            named = [i for i in headers if FILE_HEADER.fullmatch(rows[i].get(columns[0]))]
            if at := named or headers:
                return rows[at[-1]].cells, rows[at[-1] + 1 :], columns[0]
            return [], rows[index:], columns[0]
    for index, row in enumerate(rows):  # The names have no extensions.
        if columns := [column for column, cell in enumerate(row.cells) if FILE_HEADER.fullmatch(cell)]:
            return row.cells, rows[index + 1 :], min(columns, key=lambda column: row.cells[column].lower() == "id")
    raise UserError(f"{path}: no column holds image files. Start the table with the header `file,tags`.")


def _tag_reader(
    header: list[str], body: list[Row], taken: set[int], path: Path
) -> tuple[Callable[[Row], list[str]], list[str]]:
    """A function from a row to its tags, and the classes that the header declares."""
    others = [column for column in range(len(header)) if column not in taken and header[column]]
    named = [column for column in others if TAG_HEADER.fullmatch(header[column])]
    others = [column for column in others if not FILE_HEADER.fullmatch(header[column])]
    odd = [(row, column) for row in body for column in others if row.get(column).lower() not in FLAGS]
    if others and not odd and len(named) != 1:
        return lambda row: [header[c] for c in others if FLAGS[row.get(c).lower()]], [header[c] for c in others]
    if header and not named and len(others) != 1:
        where = "".join(
            f" line {row.line}: {row.get(c)!r} under {header[c]!r} is not 0 or 1, and" for row, c in odd[:1]
        )
        raise UserError(f"{path}:{where} no column is named `tags` (the columns are {some_of(header, 8)}).")
    columns = named or others
    # Tags typed without quotes spill past a last column.
    end = max(columns, default=-1) + 1
    may_spill = not any(header[end:])

    def read_tags(row: Row) -> list[str]:
        if not may_spill and any(row.cells[len(header) :]):
            raise UserError(f"{path} line {row.line} has more cells than the header. Put quotes round its tags.")
        spilt = range(end, len(row.cells) if may_spill else end)
        cells = [row.get(column) for column in (*columns, *spilt) if column not in taken]
        return [tag for cell in cells for tag in map(clean, re.split(r"[,;|\n]", cell)) if tag]

    return read_tags, []


def read(path: Path) -> Listing:
    with reading(path, "a table", MAX_ANNOTATION_BYTES):
        text = path.read_text(encoding="utf-8-sig")
        delimiter = max(DELIMITERS, key=lambda delimiter: _fitness(_parse(text[:20_000], delimiter)))
        header, body, file_column = _find_body(_parse(text, delimiter), path)
    body = [row for row in body if row.cells != header]  # Joined tables repeat it.
    split_columns = [column for column, name in enumerate(header) if SPLIT_HEADER.fullmatch(name)][:1]
    read_tags, classes = _tag_reader(header, body, {file_column, *split_columns}, path)

    finder = ImageFinder(path.parent)
    samples: dict[object, Sample] = {}
    for row in body:
        name, origin = row.get(file_column), f"{path} line {row.line}"
        sample = finder.sample(name, name, origin)
        if not name:
            sample.problem = f"{origin}: no file name."
        sample.id = Path(os.path.relpath(sample.path, path.parent)).as_posix()
        sample = samples.setdefault(row.line if sample.problem else sample.path, sample)
        tags = read_tags(row)
        if any(map(_is_image, tags)):
            sample.problem = f"{origin}: a file name stands among the tags. Is a quote left open?"
        sample.tags += tags
        splits = (row.get(column).lower() for column in split_columns)
        sample.splits |= {SPLIT_NAMES.get(split, split) for split in splits if split}
    return Listing("a table of tags", list(samples.values()), classes)
