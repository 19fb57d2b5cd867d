"""A run's logged values, as one picture."""

import io
import json
from collections import defaultdict
from pathlib import Path

lazy from matplotlib.figure import Figure

from ..engine.trainer import is_summary

type Curves = dict[str, dict[int, float]]


def read_curves(path: Path) -> Curves:
    """Each logged value by step. Where a run went back to a step, what it had logged from there on is dropped."""
    curves: Curves = defaultdict(dict)
    last = 0
    for line in path.read_text().splitlines():
        try:
            values = json.loads(line)
            step = values.pop("iteration") + 1
        except ValueError, LookupError, AttributeError:  # Cut short by a kill.
            continue
        for name in curves if step < last else ():
            curves[name] = {earlier: value for earlier, value in curves[name].items() if earlier < step}
        for name, value in values.items():
            curves[name][step] = value
        last = step
    return {name: points for name, points in curves.items() if points}


def plot_curves(curves: Curves) -> bytes:
    """A PNG file."""
    panels = {
        "Losses": {name.removeprefix("loss_"): points for name, points in curves.items() if name.startswith("loss")},
        "Learning rate": {name: points for name, points in curves.items() if name == "lr"},
        "Validation": {
            " ".join(name.split("/")[::-2][:2]): points for name, points in curves.items() if is_summary(name)
        },
    }
    panels = {title: lines for title, lines in panels.items() if lines or title == "Losses"}
    figure = Figure((5 * len(panels), 3.2), layout="constrained")
    for axes, (title, lines) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for name, points in lines.items():
            steps, values = zip(*sorted(points.items()), strict=True)
            axes.plot(steps, values, label=name.replace("$", r"\$"), lw=1, marker="." if len(points) < 20 else "")
        axes.set(title=title, xlabel="step")
        axes.spines[["top", "right"]].set_visible(False)
        if len(lines) > 1:
            axes.legend(fontsize=8, frameon=False)
    figure.savefig(content := io.BytesIO(), format="png", dpi=110)
    return content.getvalue()
