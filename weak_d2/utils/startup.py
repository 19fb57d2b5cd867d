"""What a method's package asks before it imports anything heavy."""

import sys
from importlib.util import find_spec
from pathlib import Path

NO_DETECTRON2 = "weak-d2 needs Detectron2, which pip cannot install by name. Run `python -m weak_d2.install`."


def is_command(name: str) -> bool:
    """Whether this process was started as the command `name`, or as `python -m NAME_d2`."""
    program = Path(sys.argv[0]).name
    return program in (name, f"{name}.exe") or (program == "-m" and f"{name}_d2" in sys.orig_argv)


def require_detectron2() -> None:
    if find_spec("detectron2") is None:
        raise ModuleNotFoundError(NO_DETECTRON2, name="detectron2")
