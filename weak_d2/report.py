"""report.html: one self-contained page about a run."""

import base64
import io
import json
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
from detectron2.config import CfgNode
from detectron2.utils import comm
from matplotlib.figure import Figure
from torch import nn

from .files import write_text
from .method import Method
from .parallel import through_model
from .predictor import Predictor
from .scores import Scores, Verdict

PICTURE_SIDE = 360
MIN_DOUBT = 0.5


def _data_url(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def _read_curves(path: Path) -> dict[str, dict[int, float]]:
    """Each logged value by step. Where a resumed run repeats a step, the later line counts."""
    curves: dict[str, dict[int, float]] = defaultdict(dict)
    for line in path.read_text().splitlines():
        try:
            values = json.loads(line)
        except ValueError:  # Cut short by a kill.
            continue
        step = values.pop("iteration") + 1
        for name, value in values.items():
            curves[name][step] = value
    return curves


def _plot(curves: dict[str, dict[int, float]]) -> str:
    panels = {
        "Losses": {name.removeprefix("loss_"): points for name, points in curves.items() if name.startswith("loss")},
        "Learning rate": {name: points for name, points in curves.items() if name == "lr"},
        "Validation": {name.rpartition("/")[2]: points for name, points in curves.items() if "/" in name},
    }
    panels = {title: lines for title, lines in panels.items() if lines}
    figure = Figure((5 * len(panels), 3.2), layout="constrained")
    for axes, (title, lines) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for name, points in lines.items():
            steps, values = zip(*sorted(points.items()), strict=True)
            axes.plot(steps, values, label=name, lw=1, marker="." if len(points) < 20 else "")
        axes.set(title=title, xlabel="step")
        axes.spines[["top", "right"]].set_visible(False)
        if len(lines) > 1:
            axes.legend(fontsize=8, frameon=False)
    figure.savefig(content := io.BytesIO(), format="png", dpi=110)
    return _data_url("png", content)


def _picture(predictor: Predictor, file: str) -> str:
    predictor.draw(file, PICTURE_SIDE)[1].save(content := io.BytesIO(), "JPEG", quality=80)
    return _data_url("jpeg", content)


def _choose_galleries(scores: Scores, size: int) -> dict[str, list[Verdict]]:
    rated = [verdict for verdict in scores.verdicts if verdict.quality is not None and verdict.tags]
    rated.sort(key=lambda verdict: verdict.quality or 0)
    half = len(rated) // 2
    return {"Best predictions": rated[half:][::-1][:size], "Worst predictions": rated[:half][:size]}


def write_report(
    method: Method, cfg: CfgNode, model: nn.Module, results: dict[str, Scores], reviewed: list[Verdict]
) -> None:
    """`reviewed` are verdicts on more images, whose tags may be doubted as well."""
    if not comm.is_main_process():
        return
    folder, size = Path(cfg.OUTPUT_DIR), cfg.WEAK.GALLERY_SIZE
    galleries = {dataset: _choose_galleries(scores, size) for dataset, scores in results.items()}
    verdicts = {v.file: v for v in reviewed + [v for scores in results.values() for v in scores.verdicts]}
    doubted = sorted((v for v in verdicts.values() if v.doubt > MIN_DOUBT), key=lambda v: -v.doubt)[:size]
    shown = doubted + [verdict for each in galleries.values() for gallery in each.values() for verdict in gallery]
    files = list(dict.fromkeys(verdict.file for verdict in shown))
    pictures = through_model(cfg, partial(_picture, Predictor(method, cfg, model)), files, "Drawing the report")
    context: dict[str, Any] = {
        "cfg": cfg,
        "title": folder.resolve().name,
        "curves": _plot(_read_curves(folder / "metrics.json")),
        "results": results,
        "galleries": galleries,
        "doubted": doubted,
        "reviewed": len(verdicts),
        "pictures": dict(zip(files, pictures, strict=True)),
    }
    template = jinja2.Template(Path(__file__).with_name("report.html.jinja").read_text("utf-8"), autoescape=True)
    write_text(folder / "report.html", template.render(context))
