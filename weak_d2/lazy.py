"""Exports that import torch only when first used, so that `--help` answers at once."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

NO_DETECTRON2 = (
    "weak-d2 needs Detectron2, which pip cannot install by name. "
    "Run `conda install -c conda-forge detectron2`, or `make env` in a checkout of weak-d2."
)


def lazy_exports(package: str, **modules: str) -> Callable[[str], Any]:
    """A module-level `__getattr__` that finds each name in the relative module given for it."""

    def get(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if find_spec("detectron2") is None:
            raise ModuleNotFoundError(NO_DETECTRON2, name="detectron2")
        return getattr(import_module(modules[name], package), name)

    return get
