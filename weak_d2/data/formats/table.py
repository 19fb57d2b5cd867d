"""A CSV or TSV table of files and tags: tags in one cell, one row per tag, or a 0/1 column per class."""

import csv
import io
import os
import re
from pathlib import Path
from typing import NamedTuple

from ...errors import UserError, reading, some_of
from ...images import IMAGE_SUFFIXES, PHONE_SUFFIXES
from ..listing import MAX_ANNOTATION_BYTES, SPLIT_NAMES, ImageFinder, Listing, Sample, clean, split_named_by

DELIMITERS = "\t;,"
FILE_HEADER = re.compile(r"(file|image|img|photo|picture)[ _-]?(name|path|file|id)?|path|id", re.IGNORECASE)
TAG_HEADER = re.compile(
    r"(tags?|labels?|class(es)?|categor(y|ies)|species|keywords?)([ _-]?(names?|\d+))?", re.IGNORECASE
)
REMARK_HEADER = re.compile(r"(note|remark|comment|description)s?", re.IGNORECASE)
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


def _split_cell(cell: str) -> list[str]:
    if re.fullmatch(r"\[(\s*(['\"]).*\2\s*)?\]", cell):  # A list, as pandas writes one.
        return [clean(tag) for _, tag in re.findall(r"(['\"])(.*?)\1", cell)]
    return [tag for tag in map(clean, re.split(r"[,;|\n]", cell)) if tag]


def _tag_columns(header: list[str], body: list[Row], taken: set[int], path: Path) -> tuple[list[int], bool]:
    """The columns that give tags, and whether each is one class's flags."""
    named = [c for c, name in enumerate(header) if c not in taken and TAG_HEADER.fullmatch(name)]
    filled = [c for c, name in enumerate(header) if c not in taken and name and any(row.get(c) for row in body)]
    not_flags = {c: [row for row in body if row.get(c).lower() not in FLAGS] for c in filled}
    asides = [c for c in filled if FILE_HEADER.fullmatch(header[c]) or REMARK_HEADER.fullmatch(header[c])]
    columns = [c for c in filled if not (not_flags[c] and c in asides)]
    if columns and not any(not_flags[c] for c in columns) and not (len(columns) == 1 and named):
        return columns, True
    if len(named) > 1 and not all(header[c][-1].isdigit() for c in named):
        raise UserError(f"{path}: the tags could be under {some_of(header[c] for c in named)}. Keep one of these.")
    if named or not header:
        return named, False
    if len(columns) == 1 and len(not_flags[columns[0]]) > sum(bool(row.get(columns[0])) for row in body) / 2:
        return columns, False
    odd = [
        f" line {row.line}: {row.get(c)!r} under {header[c]!r} is not 0 or 1, and"
        for c in columns
        for row in not_flags[c]
    ]
    raise UserError(f"{path}:{''.join(odd[:1])} no column is named `tags` (the columns are {some_of(header, 8)}).")


def _tags_in_cells(row: Row, header: list[str], columns: list[int], taken: set[int], path: Path) -> list[str]:
    # Tags typed without quotes spill to the right, which is harmless only past the last column.
    end = max(columns, default=-1) + 1
    may_spill = not any(header[end:])
    if not may_spill and any(row.cells[len(header) :]):
        raise UserError(f"{path} line {row.line} has more cells than the header. Put quotes round its tags.")
    # Open Images lists the tags that were found absent too.
    if any(name.lower() == "confidence" and row.get(c) in ("0", "0.0") for c, name in enumerate(header)):
        return []
    spilt = range(end, len(row.cells) if may_spill else end)
    return [tag for column in (*columns, *spilt) if column not in taken for tag in _split_cell(row.get(column))]


def read(path: Path) -> Listing:
    with reading(path, "a table", MAX_ANNOTATION_BYTES):
        text = path.read_text(encoding="utf-8-sig")
        delimiter = max(DELIMITERS, key=lambda delimiter: _fitness(_parse(text[:20_000], delimiter)))
        header, body, file_column = _find_body(_parse(text, delimiter), path)
    body = [row for row in body if row.cells != header]  # Joined tables repeat it.
    split_columns = [column for column, name in enumerate(header) if SPLIT_HEADER.fullmatch(name)][:1]
    taken = {file_column, *split_columns}
    columns, are_flags = _tag_columns(header, body, taken, path)

    finder = ImageFinder(path.parent, split_named_by(path.name))
    samples: dict[object, Sample] = {}
    for row in body:
        name, origin = row.get(file_column), f"{path} line {row.line}"
        sample = finder.sample(name, name, origin)
        if not name:
            sample.problem = f"{origin}: no file name."
        sample.id = Path(os.path.relpath(sample.path, path.parent)).as_posix()
        sample = samples.setdefault(row.line if sample.problem else sample.path, sample)
        if are_flags:
            tags = [header[column] for column in columns if FLAGS[row.get(column).lower()]]
        else:
            tags = _tags_in_cells(row, header, columns, taken, path)
        if any(map(_is_image, tags)):
            sample.problem = f"{origin}: a file name stands among the tags. Is a quote left open?"
        sample.tags += tags
        for split in filter(None, (row.get(column).lower() for column in split_columns)):
            sample.splits.add(SPLIT_NAMES.get(split, "train"))
            if split not in SPLIT_NAMES:
                sample.problem = f"{origin}: the split {split!r} is not train, val or test."
    ignored = [name for column, name in enumerate(header) if name and column not in {*taken, *columns}]
    notes = [f"No tags are taken from the columns {some_of(ignored)}."] if ignored else []
    classes = [header[column] for column in columns] if are_flags else []
    return Listing("a table of tags", list(samples.values()), classes, notes=notes)
