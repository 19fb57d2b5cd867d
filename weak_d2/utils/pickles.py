"""Reading pickles and torch files that hold arrays, without running the code that a pickle can name."""

import codecs
import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .errors import UserError, reading

_NUMPY_BUILDERS: dict[str, Any] = {
    "multiarray._reconstruct": np.empty(0).__reduce__()[0],
    "multiarray.scalar": np.float32(0).__reduce__()[0],
    "numeric._frombuffer": np.empty(1).__reduce_ex__(5)[0],
}
_HARMLESS: dict[str, Any] = {
    **{f"numpy.{core}.{name}": builder for core in ("core", "_core") for name, builder in _NUMPY_BUILDERS.items()},
    "numpy.ndarray": np.ndarray,
    "numpy.dtype": np.dtype,
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": codecs.encode,
    "detectron2.structures.boxes.BoxMode": int,
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _HARMLESS:
            raise pickle.UnpicklingError(f"it would run {module}.{name}; only arrays and plain values are loaded")
        return _HARMLESS[f"{module}.{name}"]


def read_pickle(path: Path) -> Any:
    with reading(path, "a pickle"), path.open("rb") as file:
        return _ArrayUnpickler(file, encoding="latin1").load()


def read_torch_file(path: Path) -> Any:
    numbers = [type(np.dtype(code)) for code in "fdil"]
    harmless = [(builder, name) for name, builder in _HARMLESS.items() if name.startswith("numpy")]
    with reading(path, "a checkpoint"), torch.serialization.safe_globals([*harmless, *numbers]):
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise UserError(f"{path}: not loaded, since it is not a checkpoint of tensors and plain values.") from error
