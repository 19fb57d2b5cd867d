from collections.abc import Iterable

from detectron2.utils.registry import Registry

from .errors import UserError

IMPORT_ADVICE = "If it comes from a module of yours, add `--import MODULE` to the command, or import that first."


def choose[Option](options: Iterable[tuple[str, Option]], key: str, name: str) -> Option:
    """The option that config `key` names, from a registry or from a dict's items."""
    by_name = dict(options)
    if name not in by_name:
        advice = f" {IMPORT_ADVICE}" * isinstance(options, Registry)
        raise UserError(f"{key} is {name!r}, but must be one of: {', '.join(sorted(by_name))}.{advice}")
    return by_name[name]
