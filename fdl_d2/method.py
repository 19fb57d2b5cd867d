"""FDL as the shared trainer and commands see it, and the `Classifier`."""

from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from PIL import Image
from torch import nn

from weak_d2.engine.method import METHODS, Method, Prediction
from weak_d2.engine.predictor import Predictor
from weak_d2.ops.boxes import rounded
from weak_d2.utils.drawing import COLOURS, Canvas, side_by_side

from . import compatibility
from .config import add_fdl_config
from .evaluation import ClassificationEvaluator
from .modeling.attention import object_box, over_whole_image
from .modeling.exported import ExportedFDL


class Fdl(Method):
    name = "fdl"
    one_tag_per_image = True
    min_score_key = "FDL.MIN_SCORE"
    add_config = staticmethod(add_fdl_config)
    check_config = staticmethod(compatibility.check_fdl_config)
    upgrade_format_1 = staticmethod(compatibility.upgrade_format_1)

    def build_evaluator(
        self, cfg: CfgNode, dataset_name: str, output_dir: Path | None = None
    ) -> ClassificationEvaluator:
        return ClassificationEvaluator(dataset_name, output_dir)

    def for_export(self, cfg: CfgNode, model: nn.Module) -> ExportedFDL:
        return ExportedFDL(cfg, model)

    def describe(self, cfg: CfgNode, output: dict[str, Any], width: int, height: int) -> Prediction:
        scores, labels = (each[:5].tolist() for each in output["probabilities"].sort(descending=True, stable=True))
        top5 = [{"label": cfg.WEAK.CLASSES[label], "score": score} for label, score in zip(labels, scores, strict=True)]
        attention, frame = output["attention"][labels[0]], output["frame"]
        parts = zip(output["part_boxes"], output["part_scores"].tolist(), strict=True)
        heat = over_whole_image(attention, frame, width, height, cfg.FDL.ATTENTION_SIDE)
        return {
            "label": top5[0]["label"] if scores[0] >= cfg.FDL.MIN_SCORE else None,
            "score": scores[0],
            "top5": top5,
            "parts": [{"box": rounded(box), "score": score} for box, score in parts],
            "object_box": rounded(object_box(attention, frame, output["attention_threshold"], output["mask_side"])),
            "attention": heat.astype(float).round(2).tolist(),
        }

    def findings(self, prediction: Prediction) -> list[dict[str, Any]]:
        return [prediction["top5"][0] | {"box": prediction["object_box"]}] if prediction["label"] else []

    def draw(self, cfg: CfgNode, image: Image.Image, prediction: Prediction) -> Image.Image:
        """The parts beside the attention map and the object box, as in the paper's figures 4 to 6."""
        parts, heat = Canvas(image, prediction["width"]), Canvas(image, prediction["width"])
        for rank, part in reversed(list(enumerate(prediction["parts"]))):
            parts.box(part["box"], COLOURS[rank % len(COLOURS)], str(rank + 1))
        parts.caption(f"{prediction['label'] or '?'} {prediction['score']:.2f}")
        heat.heat(np.array(prediction["attention"]))
        heat.box(prediction["object_box"], "white")
        return side_by_side([parts.image, heat.image])


METHOD = METHODS["fdl"] = Fdl()


class Classifier(Predictor):
    """`Classifier.load(MODEL)(image)` has `label`, `score`, `top5`, `parts`, `object_box` and `attention`."""

    method = METHOD
