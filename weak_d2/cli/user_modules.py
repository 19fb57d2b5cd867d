"""`--import`: a user's own parts and config keys. Only the command line names a module; a model file never does."""

import argparse
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from ..utils.errors import UserError


def add_import_option(parser: argparse.ArgumentParser) -> None:
    summary = "first import this module or .py file, for its parts and config keys; may repeat"
    parser.add_argument("--import", dest="modules", metavar="MODULE", action="append", default=[], help=summary)


def import_user_modules(names: list[str]) -> None:
    """By their folders on the path, where worker processes find them too."""
    for name in names:
        is_file, file = name.endswith(".py"), Path(name).resolve()
        folder, module = (file.parent, file.stem) if is_file else (Path.cwd(), name)
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
        found = find_spec(module.partition(".")[0]) if module.partition(".")[0].isidentifier() else None
        if found is None or (is_file and not file.is_file()):
            raise UserError(f"--import {name}: no such module or file.")
        if is_file and Path(found.origin or "").resolve() != file:
            raise UserError(f"--import {name}: another module is already called {module}. Rename the file.")
        import_module(module)
