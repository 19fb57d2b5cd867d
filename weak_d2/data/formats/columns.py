"""Which columns of a table hold what: by their content, with their titles as a hint, or as the user says."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from ...utils.errors import UserError, some_of
from ..folder import Folder
from ..listing import NotAnnotations
from ..words import SPLIT_NAMES, words_in
from .cells import read_structure, tags_in
from .sheets import FILE_HEADER, TAG_HEADER, Table, is_image_name, names_an_image

_FLAGS = {
    **dict.fromkeys(("1", "true", "yes", "y", "x"), True),
    **dict.fromkeys(("0", "false", "no", "n", "-1", ""), False),
}
FEWEST_TO_JUDGE = 10
_TAG_WORDS = re.compile(
    r"tags?|labels?|class(es)?|categor(y|ies)|species|keywords?|choices?|findings?|diagnosis|breed|target|objects|annotations?"
)
_ASIDE_WORDS = re.compile(
    r"(note|remark|comment|description|caption|annotator|reviewer|author|prediction)s?|verified|checked|reviewed|"
    r"approved|difficult|occluded|truncated|iscrowd|confidence|score|width|height|index|unnamed"
)
_SPLIT_HEADER = re.compile(r"split|subset|(data ?)?set", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")
_DATE = re.compile(r"\d{1,4}[-/.:]\d{1,2}[-/.:]\d{1,4}([ T].*)?")
_CORNERS = (("xmin", "ymin", "xmax", "ymax"), ("x1", "y1", "x2", "y2"))


class TagColumns(NamedTuple):
    columns: list[int]
    are_flags: bool = False  # Each column is one class's 0 or 1.
    is_guess: bool = False


def as_flag(cell: str) -> bool | None:
    """None if the cell is neither a yes nor a no. A number may be written in any way."""
    return _FLAGS.get(f"{float(cell.replace(',', '.')):g}" if _NUMBER.fullmatch(cell) else cell.lower())


def _label(table: Table, column: int) -> str:
    return table.title(column) or str(column + 1)


def named_columns(table: Table, names: str) -> list[int]:
    """By their titles or their numbers from 1, with commas between."""
    known = {str(column + 1): column for column in range(table.width)}
    known |= {title.casefold(): column for column, title in enumerate(table.header)}
    wanted = [names] if names.casefold() in known else [name.strip() for name in names.split(",")]
    if missing := [name for name in wanted if name.casefold() not in known]:
        raise UserError(
            f"{table.path} has no column {missing[0]!r}. Its columns are {some_of(table.header or known, 12)}."
        )
    return [known[name.casefold()] for name in wanted]


def _toss_up(table: Table, option: str, columns: list[int]) -> UserError:
    names = [_label(table, column) for column in columns]
    return UserError(
        f"{table.path}: the {option} could be under {some_of(names, 8)}. Name the column, as in "
        f"'{table.path}#{option}={names[0]}'."
    )


def find_file_column(table: Table, folder: Folder) -> int:
    """The one that names the most images."""
    cells = [set(filter(None, table.column(column))) for column in range(table.width)]
    columns = [column for column, each in enumerate(cells) if 2 * sum(map(is_image_name, each)) > len(each)]
    if len(columns) == 1:
        return columns[0]
    counts = {c: sum(names_an_image(cell, folder) for cell in cells[c]) for c in columns or range(table.width)}
    columns = [column for column, count in counts.items() if count == max(counts.values())]
    titled = [column for column in columns if FILE_HEADER.fullmatch(table.title(column))]
    if not titled and not any(counts.values()) and not any(map(is_image_name, {*each for each in cells})):
        raise NotAnnotations(f"{table.path}: no column holds image files. Start the table with the header `file,tags`.")
    columns = [column for column in titled if table.title(column).lower() != "id"] or titled or columns
    stems = {tuple(re.sub(r".*[/\\]|\.\w+$", "", cell) for cell in table.column(column)) for column in columns}
    if len(stems) > 1:
        raise _toss_up(table, "file", columns)
    return max(columns, key=lambda column: sum(map(len, cells[column])))


def find_split_column(table: Table) -> int | None:
    for column in range(table.width):
        values, title = {cell.lower() for cell in table.column(column)} - {""}, table.title(column)
        holds_splits = len(values) > 1 and values <= SPLIT_NAMES.keys() and not TAG_HEADER.fullmatch(title)
        if holds_splits or (_SPLIT_HEADER.fullmatch(title) and values & SPLIT_NAMES.keys()) or title.lower() == "split":
            return column
    return None


def _all(pattern: re.Pattern[str], cells: Iterable[str]) -> bool:
    return all(pattern.fullmatch(cell) for cell in cells if cell)


def find_corner_columns(table: Table) -> list[int]:
    """x0, y0, x1, y1, where a row is a box."""
    titles = [re.sub(r"[\W_]|^b?box", "", title.lower()) for title in table.header]
    for names in _CORNERS:
        if set(names) <= set(titles):
            return [titles.index(name) for name in names]
    numbers = [column for column in range(table.width) if _all(_NUMBER, table.column(column))]
    return numbers if not table.header and table.width == 6 and numbers == [1, 2, 3, 4] else []


def _why_not_tags(cells: list[str]) -> str:
    """Empty if they could be tags."""
    tags = [tags_in(cell, "semicolon") for cell in cells if cell]
    distinct = {*each for each in tags}
    numbers = [re.split(r"[\s,]+", " ".join(each)) for each in tags]
    if all(_all(_NUMBER, each) for each in numbers) and any("." in tag.removesuffix(".0") for tag in distinct):
        return "measurements"
    if all(len(each) >= 4 and _all(_NUMBER, each) for each in numbers if each != [""]) and distinct:
        return "coordinates"
    if _all(_DATE, distinct) and distinct:
        return "dates"
    if any(map(is_image_name, distinct)) and 2 * sum(map(is_image_name, distinct)) > len(distinct):
        return "files"
    words = {*tags_in(cell) for cell in cells}
    is_unique = len(tags) >= FEWEST_TO_JUDGE and len(words) > 0.9 * sum(len(tags_in(cell)) for cell in cells)
    return "another value in nearly every row" * is_unique


def _title_rank(title: str) -> int:
    """2 for a title such as `tags`, 1 for one such as `Finding Labels`, -1 for one such as `verified`."""
    words = words_in(title)
    if TAG_HEADER.fullmatch(title):
        return 2
    if any(map(_ASIDE_WORDS.fullmatch, words)) or words == ["annotation", "id"] or title.lower() == "id":
        return -1
    return int(any(map(_TAG_WORDS.fullmatch, words)))


def _one_to_one(table: Table, columns: list[int]) -> bool:
    rows = set(zip(*map(table.column, columns), strict=True))
    return all(len(set(table.column(column))) == len(rows) for column in columns)


def _among_titled(table: Table, columns: list[int]) -> list[int]:
    """Of columns whose titles speak of tags: all, if they are numbered, and else the one that has the names."""
    if len(columns) > 1 and all(TAG_HEADER.fullmatch(table.title(c)) and table.title(c)[-1].isdigit() for c in columns):
        return columns
    worded = [column for column in columns if not _all(_NUMBER, table.column(column))]
    if worded and _one_to_one(table, columns):
        columns = worded
    best = max(_title_rank(table.title(column)) for column in columns)
    columns = [column for column in columns if _title_rank(table.title(column)) == best]
    if len(columns) > 1:
        raise _toss_up(table, "tags", columns)
    return columns


def are_flags(table: Table, column: int) -> bool:
    return all(as_flag(cell) is not None for cell in table.column(column))


def _counts_rows(cells: list[str]) -> bool:
    return len(cells) > 1 and cells == [str(number) for number in range(1, len(cells) + 1)]


def _among_untitled(table: Table, columns: list[int]) -> TagColumns:
    columns = [column for column in columns if not _counts_rows(table.column(column))]
    flags = [column for column in columns if are_flags(table, column)]
    for column in columns:
        cells = list(filter(None, table.column(column)))
        if column not in flags and 2 * sum(as_flag(cell) is not None for cell in cells) >= len(cells):
            row = next(row for row in table.rows if as_flag(row.get(column)) is None)
            raise UserError(
                f"{table.path}: line {row.line}: {row.get(column)!r} under {table.title(column)!r} is not 0 or 1. "
                f"If that column holds the tags themselves, give '{table.path}#tags={table.title(column)}'."
            )
    texts = [
        c
        for c in columns
        if c not in flags and not _all(_NUMBER, table.column(c)) and not _why_not_tags(table.column(c))
    ]
    varied = [column for column in texts if len(set(table.column(column))) > 1]
    if len(flags) > len(varied):
        return TagColumns(flags, are_flags=True, is_guess=len(flags) == 1)
    if len(varied) > 1 or (flags and varied):
        raise _toss_up(table, "tags", varied + flags)
    if not texts and len(columns) == 1 and not _why_not_tags(cells := table.column(columns[0])):
        texts = columns * (2 * len(set(cells)) <= len(cells))  # Numbers that repeat may be classes.
    return TagColumns(varied or texts[:1], is_guess=True)


def find_tag_columns(table: Table, taken: set[int]) -> TagColumns:
    columns = [column for column in range(table.width) if column not in taken and any(table.column(column))]
    if not table.header:  # Every cell after the file is a tag, unless it is a number among words.
        worded = [column for column in columns if not _all(_NUMBER, table.column(column))]
        if not worded and len(columns) > 1:
            raise UserError(f"{table.path} has columns of numbers and no header. Add one that names them.")
        columns = worded or columns
        if columns and (reason := _why_not_tags(table.column(columns[0]))):
            raise UserError(
                f"{table.path}: column {columns[0] + 1} holds {reason}, not tags. Add a header `file,tags`."
            )
        return TagColumns(columns, is_guess=True)
    columns = [column for column in columns if table.title(column) and _title_rank(table.title(column)) >= 0]
    structured = [
        c for c in columns if any(cell.startswith(("[{", '{"')) and read_structure(cell) for cell in table.column(c))
    ]
    # Among flags, a column such as `label` is the tags only if it tells images apart.
    titled = [
        column
        for column in columns
        if _title_rank(table.title(column)) > 0
        and not (
            are_flags(table, column)
            and len(columns) > 1
            and (_title_rank(table.title(column)) < 2 or len(set(table.column(column))) == 1)
        )
    ]
    reasons = {column: _why_not_tags(table.column(column)) for column in titled}
    if sound := [column for column in titled if not reasons[column]] or structured:
        return TagColumns(_among_titled(table, sound))
    found = _among_untitled(table, [column for column in columns if column not in titled])
    if titled and not found.columns:
        title = table.title(titled[0])
        raise UserError(
            f"{table.path}: the column {title!r} holds {reasons[titled[0]]}, which classes would not. "
            f"If they are the classes all the same, give '{table.path}#tags={title}'."
        )
    return found
