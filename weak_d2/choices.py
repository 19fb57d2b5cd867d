from collections.abc import Iterable
from typing import TypeVar

from .errors import UserError

Option = TypeVar("Option")


def choose(options: Iterable[tuple[str, Option]], key: str, name: str) -> Option:
    """The option that config `key` names, from a registry or from a dict's items."""
    by_name = dict(options)
    if name not in by_name:
        raise UserError(f"{key} is {name!r}, but must be one of: {', '.join(sorted(by_name))}.")
    return by_name[name]
