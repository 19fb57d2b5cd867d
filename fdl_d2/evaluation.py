"""Scoring a classifier: top-1 and top-5, per class and per head, confusions, and GT-known localisation."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from weak_d2.data.dataset import Record, true_corners
from weak_d2.evaluation.evaluator import Evaluator
from weak_d2.evaluation.scores import Figures, ImageResult, Scores, mean_of_known
from weak_d2.ops.boxes import paired_iou
from weak_d2.utils.errors import UserError, some_of
from weak_d2.utils.files import to_json

from .modeling.attention import object_box

HIT_IOU = 0.5


class Answer(NamedTuple):
    top5: list[int]
    top_probability: float
    true_probability: float
    heads: dict[str, int]
    true_class_box: np.ndarray


def _figures(record: Record, answer: Answer) -> Figures:
    """One image's figures, each 0 or 100."""
    label, boxes = record["tags"][0], [true_corners(box) for box in record["annotations"]]
    hits = {"top1": answer.top5[0] == label, "top5": label in answer.top5}
    hits |= {f"top1_{head}": guess == label for head, guess in answer.heads.items()}
    localised = 100.0 * bool(paired_iou(np.array(boxes), answer.true_class_box).max() >= HIT_IOU) if boxes else None
    return {name: 100.0 * hit for name, hit in hits.items()} | {"GT_known_loc": localised}


class ClassificationEvaluator(Evaluator):
    """Images of classes that the model does not know have no tag, and are left out.

    `output_dir` also gets answers.json, with each image's true and predicted class.
    """

    task = "classification"

    def __init__(self, dataset_name: str, output_dir: str | Path | None = None) -> None:
        super().__init__(dataset_name, output_dir)
        if several := [record["file_name"] for record in self.records if len(record["tags"]) > 1]:
            raise UserError(f"A classifier is scored on one class per image. These have more: {some_of(several, 3)}.")
        if not any(record["tags"] for record in self.records):
            raise UserError(f"{dataset_name} has no classes to score against. `fdl predict` needs none.")

    def keep(self, record: Record, output: dict[str, Any]) -> Answer | None:
        if not record["tags"]:
            return None
        label, probabilities = record["tags"][0], output["probabilities"]
        return Answer(
            probabilities.argsort(descending=True, stable=True)[:5].tolist(),
            probabilities.max().item(),
            probabilities[label].item(),
            {head: int(values.argmax()) for head, values in output["heads"].items()},
            object_box(
                output["attention"][label], output["frame"], output["attention_threshold"], output["mask_side"]
            ).numpy(),
        )

    def score(self, kept: list[Answer | None]) -> Scores:
        answered = [(record, answer) for record, answer in zip(self.records, kept, strict=True) if answer]
        figures = [_figures(record, answer) for record, answer in answered]
        by_class: dict[str, list[Figures]] = {name: [] for name in self.classes}
        images, answers = [], []
        for (record, answer), row in zip(answered, figures, strict=True):
            true, said = self.classes[record["tags"][0]], self.classes[answer.top5[0]]
            by_class[true].append(row)
            answers.append({"file": record["file_name"], "true": true, "predicted": said})
            doubt = answer.top_probability - answer.true_probability
            reason = f"taken for {said} at {answer.top_probability:.2f}"
            images.append(ImageResult(record["file_name"], [true], answer.true_probability, doubt, reason))
        if self.output:
            self.output.write_text("answers.json", to_json(answers) + "\n")
        return Scores(
            {name: mean_of_known([row[name] for row in figures]) for name in figures[0]},
            {
                label: {name: mean_of_known([row[name] for row in rows]) for name in ("top1", "top5", "GT_known_loc")}
                for label, rows in by_class.items()
            },
            Counter((each["true"], each["predicted"]) for each in answers if each["true"] != each["predicted"]),
            images,
        )
