"""report.html: one self-contained page about a run."""

import base64
import io
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
from detectron2.config import CfgNode

from ..checkpoint.run_folder import METRICS, REPORT
from ..engine.predictor import Predictor
from ..evaluation.scores import ImageResult, Scores
from ..utils.outputs import OutputFolder
from .curves import plot_curves, read_curves

PICTURE_SIDE = 360
MIN_DOUBT = 0.5


def _data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _picture(predictor: Predictor, file: str) -> str:
    predictor.draw_scored(file, PICTURE_SIDE).save(content := io.BytesIO(), "JPEG", quality=80)
    return _data_url("jpeg", content.getvalue())


def _choose_galleries(scores: Scores, size: int) -> dict[str, list[ImageResult]]:
    rated = [image for image in scores.images if image.quality is not None and image.tags]
    rated.sort(key=lambda image: image.quality or 0)
    half = len(rated) // 2
    return {"Best predictions": rated[half:][::-1][:size], "Worst predictions": rated[:half][:size]}


def write_report(
    cfg: CfgNode, scored: Predictor, results: dict[str, Scores], reviewed: list[ImageResult], advice: list[str]
) -> None:
    """`scored` is the model that gave the `results`. `reviewed` are more images, whose tags may be doubted as well."""
    folder, size = OutputFolder(cfg.OUTPUT_DIR), cfg.WEAK.GALLERY_SIZE
    galleries = {dataset: _choose_galleries(scores, size) for dataset, scores in results.items()}
    images = {image.file: image for image in [*reviewed, *[*scores.images for scores in results.values()]]}
    doubted = sorted((each for each in images.values() if each.doubt > MIN_DOUBT), key=lambda each: -each.doubt)[:size]
    shown = doubted + [*gallery for each in galleries.values() for gallery in each.values()]
    files = list(dict.fromkeys(image.file for image in shown))
    pictures = scored.inference.runtime.map(partial(_picture, scored), files, "Drawing the report")
    context: dict[str, Any] = {
        "cfg": cfg,
        "advice": advice,
        "title": folder.path.resolve().name,
        "curves": _data_url("png", plot_curves(read_curves(folder.path / METRICS))),
        "results": results,
        "galleries": galleries,
        "doubted": doubted,
        "reviewed": len(images),
        "pictures": dict(zip(files, pictures, strict=True)),
    }
    template = jinja2.Template(Path(__file__).with_name("page.html.jinja").read_text("utf-8"), autoescape=True)
    folder.write_text(REPORT, template.render(context))
