"""FDL as the shared trainer and commands see it, and the `Classifier`."""

from typing import Any

import numpy as np
from detectron2.config import CfgNode
from PIL import Image

from weak_d2.boxes import rounded
from weak_d2.drawing import COLOURS, Canvas, side_by_side
from weak_d2.method import Method, Prediction
from weak_d2.predictor import Predictor

from .attention import object_box, over_whole_image
from .config import add_fdl_config
from .evaluation import ClassificationEvaluator

ATTENTION_SIDE = 32  # Cells along the long side of the map in predictions.json.


class Fdl(Method):
    one_tag_per_image = True
    evaluator = ClassificationEvaluator

    def add_config(self, cfg: CfgNode) -> None:
        add_fdl_config(cfg)

    def describe(self, cfg: CfgNode, output: dict[str, Any], width: int, height: int) -> Prediction:
        scores, labels = (each[:5].tolist() for each in output["probabilities"].sort(descending=True, stable=True))
        top5 = [{"label": cfg.WEAK.CLASSES[label], "score": score} for label, score in zip(labels, scores, strict=True)]
        attention, frame = output["attention"][labels[0]], output["frame"]
        parts = zip(output["part_boxes"], output["part_scores"].tolist(), strict=True)
        heat = over_whole_image(attention, frame, width, height, ATTENTION_SIDE)
        return top5[0] | {
            "top5": top5,
            "parts": [{"box": rounded(box), "score": score} for box, score in parts],
            "object_box": rounded(object_box(attention, frame, output["attention_threshold"])),
            "attention": heat.astype(float).round(2).tolist(),
        }

    def draw(self, cfg: CfgNode, image: Image.Image, prediction: Prediction) -> Image.Image:
        """The parts beside the attention map and the object box, as in the paper's figures 4 to 6."""
        parts, heat = Canvas(image, prediction["width"]), Canvas(image, prediction["width"])
        for rank, part in reversed(list(enumerate(prediction["parts"]))):
            parts.box(part["box"], COLOURS[rank % len(COLOURS)], str(rank + 1))
        parts.caption(f"{prediction['label']} {prediction['score']:.2f}")
        heat.heat(np.array(prediction["attention"]))
        heat.box(prediction["object_box"], "white")
        return side_by_side([parts.image, heat.image])


METHOD = Fdl()


class Classifier(Predictor):
    """`Classifier.load(MODEL)(image)` has `label`, `score`, `top5`, `parts`, `object_box` and `attention`."""

    method = METHOD
