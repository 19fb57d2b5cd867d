"""Exports that import torch only when first used, so that `--help` answers at once."""

import gc
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec, resolve_name
from types import ModuleType
from typing import Any

NO_DETECTRON2 = (
    "weak-d2 needs Detectron2, which pip cannot install by name. "
    "Run `conda install -c conda-forge detectron2`, or `make env` in a checkout of weak-d2."
)


def import_quickly(name: str, freeze: bool = False) -> ModuleType:
    """The garbage collector would spend a third of the time on torch's modules. `freeze` keeps it off them for good."""
    if name in sys.modules or not gc.isenabled():
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        if freeze:
            gc.freeze()
        gc.enable()


def lazy_exports(package: str, **modules: str) -> Callable[[str], Any]:
    """A module-level `__getattr__` that finds each name in the relative module given for it."""

    def get(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if find_spec("detectron2") is None:
            raise ModuleNotFoundError(NO_DETECTRON2, name="detectron2")
        return getattr(import_quickly(resolve_name(modules[name], package)), name)

    return get
