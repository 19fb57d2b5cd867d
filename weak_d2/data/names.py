"""The `DATA` string: `PATH[:SPLIT][#OPTION=VALUE...][#kept|#held-out]`."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from ..utils.errors import UserError

KEPT, HELD_OUT = "#kept", "#held-out"
_OPTION = re.compile(r"#(format|sheet|file|tags|separator)=")
type Options = dict[str, str]


class DataName(NamedTuple):
    path: Path
    split: str
    options: Options
    side: str  # KEPT, HELD_OUT or nothing


def locate(name: str) -> Path | None:
    """A relative path is also sought under $DETECTRON2_DATASETS."""
    places = (base / Path(name).expanduser() for base in (Path(), _datasets_root()))
    return next((path for path in places if name and os.path.exists(path)), None)


def _datasets_root() -> Path:
    return Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser()


def parse_name(data: str) -> DataName:
    side = next((side for side in (KEPT, HELD_OUT) if data.endswith(side)), "")
    place, *pairs = _OPTION.split(data.removesuffix(side))
    options = dict(zip(pairs[::2], pairs[1::2], strict=True))
    head, _, split = place.rpartition(":")
    for name, part in ((place, ""), (head, split)):
        if path := locate(name):
            return DataName(path, part, options, side)
    raise UserError(f"{head or place}: no such file or folder, here or in {_datasets_root()} ($DETECTRON2_DATASETS).")


def name_split(data: str, split: str) -> str:
    """`data`, which names no split and no side, narrowed to `split`."""
    place = _OPTION.split(data)[0]
    return f"{place}:{split}{data.removeprefix(place)}"


def absolute_name(data: str) -> str:
    """The same data, named from any folder."""
    name = parse_name(data)
    options = "".join(f"#{key}={value}" for key, value in name.options.items())
    return f"{name.path.absolute()}{name.split and ':'}{name.split}{options}{name.side}"
