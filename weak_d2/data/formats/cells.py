"""The tags in a table's cell: words with separators, a list, or the JSON of a labelling tool."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ..listing import Box, turned_corners
from ..words import clean

SEPARATORS = {"comma": r"[,;|\n]", "space": r"[\s,;|]", "semicolon": r"[;|\n]", "none": r"\n"}
MOST_COMPARED = 1000
_LABEL_KEYS = re.compile(r"choices|taxonomy|\w*labels?|categor(y|ies)|class|name|tags")


def _label_studio_box(label: str, value: dict[str, Any]) -> Box:
    """Its coordinates are percentages. A box turns round its first corner, in pixels."""
    if "points" in value:
        return Box.around(label, ((x / 100, y / 100) for x, y in value["points"]), relative=True)
    across, down = value.get("original_width") or 1, value.get("original_height") or 1
    x0, y0 = value["x"] * across, value["y"] * down
    corners = x0, y0, x0 + value["width"] * across, y0 + value["height"] * down
    points = turned_corners(corners, value.get("rotation") or 0, (x0, y0))
    return Box.around(label, ((x / across / 100, y / down / 100) for x, y in points), relative=True)


def _objects(value: Any) -> Iterator[str | Box]:
    match value:
        case str() | int() | float():
            yield str(value)
        case list():
            yield from (*_objects(each) for each in value)
        case {"was_cancelled": True}:
            return
        case {"result": result}:
            yield from _objects(result)
        case {"value": dict(inner)}:
            yield from _objects(value | inner | {"value": None})
        case {"label": label, "coordinates": {"x": x, "y": y, "width": width, "height": height}}:  # Create ML
            yield Box(str(label), (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
        case dict():
            labels = [str(each) for key in value if _LABEL_KEYS.fullmatch(key) for each in _objects(value[key])]
            if isinstance(value.get("bbox"), list) and all(isinstance(box, list) for box in value["bbox"]):
                pairs = zip(labels, value["bbox"], strict=True)  # Hugging Face's lists, with COCO's boxes.
                yield from (Box(label, (x, y, x + width, y + height)) for label, (x, y, width, height) in pairs)
            elif value.keys() & {"rectanglelabels", "polygonlabels"}:
                yield from (_label_studio_box(label, value) for label in labels)
            else:
                yield from labels


def read_structure(cell: str) -> list[str | Box] | None:
    """None if the cell is plain text."""
    if not cell.startswith(("[", "{")):
        return None
    try:
        content = json.loads(cell)
    except ValueError:
        is_list = re.fullmatch(r"\[\s*(['\"]).*\1\s*\]", cell, re.DOTALL)  # As pandas writes one.
        return [clean(tag) for _, tag in re.findall(r"(['\"])(.*?)\1", cell)] if is_list else None
    return list(_objects(content))


def read_cell(cell: str, separator: str = "comma") -> list[str | Box]:
    found = read_structure(cell)
    return [tag for tag in map(clean, re.split(SEPARATORS[separator], cell)) if tag] if found is None else found


def tags_in(cell: str, separator: str = "comma") -> list[str]:
    return [each.label if isinstance(each, Box) else each for each in read_cell(cell, separator)]


def may_have_commas_in_names(cells: list[str]) -> bool:
    """As "Gull, Herring" has. Tags that commas separate also stand alone, or change places."""
    names = {*tags_in(cell, "semicolon") for cell in cells if read_structure(cell) is None}
    lists = [tags_in(name) for name in names if len(tags_in(name)) > 1]
    firsts, others = {each[0] for each in lists}, {*each[1:] for each in lists}
    return bool(lists) and names.isdisjoint(firsts | others) and firsts.isdisjoint(others)


def may_have_spaces_between_tags(cells: list[str], is_plural: bool) -> bool:
    """As "clear primary road" has. Then few words make many combinations, of several lengths."""
    if any(re.search(r"[,;|\[{]", cell) for cell in cells):
        return False
    combinations = {tuple(cell.split()) for cell in cells if cell}
    several = [each for each in sorted(combinations) if len(each) > 1]
    words, alone = {*each for each in combinations}, {each[0] for each in combinations if len(each) == 1}
    all_stand_alone = sum(alone.issuperset(each) for each in several) > len(several) / 2
    few_words = len(several) >= 3 and len(words) <= len(combinations) and len(set(map(len, combinations))) > 1
    # Numbers have no spaces in them, nor have names that are joined by underscores.
    have_no_spaces = any(all(map(str.isdigit, each)) or any("_" in word for word in each) for each in several)
    sets = [set(each) for each in several[:MOST_COMPARED]]
    are_nested = is_plural and any(first < second for first in sets for second in sets)
    return all_stand_alone or few_words or have_no_spaces or are_nested
