"""A table of files and tags: tags in one cell, one row per tag or box, or a 0/1 column per class."""

import os
from pathlib import Path

from ...utils.choices import choose
from ...utils.errors import UserError, reading, some_of
from ..finder import ImageFinder
from ..folder import Folder
from ..listing import Box, Listing, Sample
from ..names import Options
from ..words import SPLIT_NAMES, clean
from . import columns
from .cells import SEPARATORS, may_have_commas_in_names, may_have_spaces_between_tags, read_cell
from .sheets import Row, Table, is_image_name


def _choose_tag_columns(table: Table, taken: set[int], options: Options) -> columns.TagColumns:
    if "tags" not in options:
        return columns.find_tag_columns(table, taken)
    named = columns.named_columns(table, options["tags"])
    is_class = len(named) > 1 or not columns.TAG_HEADER.fullmatch(table.title(named[0]))
    return columns.TagColumns(
        named, bool(table.header) and is_class and all(columns.are_flags(table, c) for c in named)
    )


def _choose_separator(table: Table, tag_columns: list[int], options: Options) -> str:
    if "separator" in options:
        return choose(zip(SEPARATORS, SEPARATORS, strict=True), "#separator", options["separator"])
    for column in tag_columns:
        cells, title = table.column(column), table.title(column)
        is_plural = title.lower().endswith(("tags", "labels", "classes", "ries", "words"))
        for mark, is_doubtful in (
            ("comma", not is_plural and may_have_commas_in_names(cells)),
            ("space", may_have_spaces_between_tags(cells, is_plural)),
        ):
            if is_doubtful:
                example = next(cell for cell in cells if {"comma": ",", "space": " "}[mark] in cell)
                raise UserError(
                    f"{table.path}: does a {mark} separate tags, as in {example!r}, or belong to a name? "
                    f"Give '{table.path}#separator={mark}' or '{table.path}#separator=semicolon'."
                )
    return "comma"


class _RowReader:
    def __init__(self, table: Table, file_column: int, options: Options) -> None:
        self.table, self.split_column = table, columns.find_split_column(table)
        self.corner_columns = columns.find_corner_columns(table)
        self.taken = {
            file_column,
            *self.corner_columns,
            file_column if self.split_column is None else self.split_column,
        }
        self.tags = _choose_tag_columns(table, self.taken, options)
        self.separator = _choose_separator(table, [] if self.tags.are_flags else self.tags.columns, options)

    def _objects(self, row: Row) -> list[str | Box]:
        header = self.table.header
        if self.tags.are_flags:
            return [header[column] for column in self.tags.columns if columns.as_flag(row.get(column))]
        # Tags typed without quotes spill to the right, which is harmless only past the last column.
        end = max(self.tags.columns, default=len(row.cells)) + 1
        may_spill = bool(header) and not any(header[end:])
        if header and not may_spill and any(row.cells[len(header) :]):
            raise UserError(
                f"{self.table.path} line {row.line} has more cells than the header. Put quotes round its tags."
            )
        # Open Images lists the tags that were found absent too.
        if any(name.lower() == "confidence" and row.get(c) in ("0", "0.0") for c, name in enumerate(header)):
            return []
        places = (*self.tags.columns, *range(end, len(row.cells) if may_spill else end))
        return [*read_cell(row.get(column), self.separator) for column in places]

    def annotate(self, sample: Sample, row: Row, origin: str) -> None:
        found = self._objects(row)
        if any(isinstance(tag, str) and is_image_name(tag) for tag in found):
            sample.problem = f"{origin}: a file name stands among the tags. Is a quote left open?"
        if (
            len(found) == 1
            and isinstance(found[0], str)
            and self.corner_columns
            and all(map(row.get, self.corner_columns))
        ):
            corners = tuple(float(row.get(column).replace(",", ".")) for column in self.corner_columns)
            found = [Box(found[0], corners, relative=max(corners) <= 1)]
        for each in found:
            sample.add(each)
        if self.split_column is not None and (split := row.get(self.split_column).lower()):
            sample.splits.add(SPLIT_NAMES.get(split, "train"))
            if split not in SPLIT_NAMES:
                sample.problem = f"{origin}: the split {split!r} is not train, val or test."


def read(table: Table, folder: Folder, options: Options) -> Listing:
    path = table.path
    given = columns.named_columns(table, options["file"])[0] if "file" in options else None
    file_column = columns.find_file_column(table, folder) if given is None else given
    origins = [f"{path} line {row.line}" for row in table.rows]
    samples: dict[Path | int, Sample] = {}
    by_row = []
    for row, sample in zip(
        table.rows, ImageFinder(folder, path).samples(table.column(file_column), origins), strict=True
    ):
        sample.id = Path(os.path.relpath(sample.path, path.parent)).as_posix()
        by_row.append(samples.setdefault(row.line if sample.problem else sample.path, sample))
    listing = Listing("a table of tags", list(samples.values()), source=path)
    try:
        with reading(path, "a table"):
            reader = _RowReader(table, file_column, options)
            for sample, row, origin in zip(by_row, table.rows, origins, strict=True):
                try:
                    reader.annotate(sample, row, origin)
                except (ValueError, TypeError, LookupError) as error:
                    sample.problem = f"{origin}: its tags or its box cannot be read ({error})."
    except UserError as error:
        listing.refusal, listing.is_guess = str(error), not any(map(columns.TAG_HEADER.fullmatch, table.header))
        return listing
    used = {*reader.taken, *reader.tags.columns}
    if ignored := [name for column, name in enumerate(table.header) if name and column not in used]:
        advice = f" To take them from one, give '{path}#tags={ignored[0]}'." * (not reader.tags.columns)
        listing.notes.append(f"No tags are taken from the columns {some_of(ignored)}.{advice}")
    listing.classes = [clean(table.header[column]) for column in reader.tags.columns] if reader.tags.are_flags else []
    listing.is_guess = reader.tags.is_guess
    return listing
