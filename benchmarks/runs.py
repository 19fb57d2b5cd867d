"""Training runs that the accuracy benchmarks can leave and come back to."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from weak_d2.utils.files import safe_names

TRAIN_NET = Path(__file__).parent.parent / "train_net.py"


def train_net(config: str, run: Path, settings: dict[str, Any]) -> None:
    """Train into `run`, unless that is finished."""
    if not (run / "report.html").exists():
        overrides = [str(word) for pair in (settings | {"OUTPUT_DIR": run}).items() for word in pair]
        resume = ["--resume"] * (run / "run.json").exists()
        subprocess.run([sys.executable, TRAIN_NET, "--config-file", config, *resume, *overrides], check=True)


def read_scores(run: Path, data: str, file: str = "scores.json") -> Any:
    return json.loads((run / "inference" / safe_names([Path(data).name])[0] / file).read_bytes())
