"""What a user would try otherwise: fine-tuning a detector that learnt from COCO's boxes."""

import math
import random
import time
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.ops import box_convert
from torchvision.transforms import v2
from transformers import DetrForObjectDetection

from boicr_d2.evaluation.evaluator import concatenate, score_detections
from boicr_d2.evaluation.metrics import Detections, best_of_each_class
from weak_d2.data.dataset import Dataset, Record, true_boxes, true_corners
from weak_d2.data.images import read_image

NAME = "facebook/detr-resnet-50"
# The paper's rates. The new class layer has minutes to learn in, so it gets more.
RATES = {"model.backbone": 1e-5, "class_labels_classifier": 1e-3, "": 1e-4}
BATCH = 2
NORMALISE = v2.Compose([v2.ToDtype(torch.float32, True), v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])])


def _pixels(record: Record) -> tv_tensors.Image:
    return v2.functional.to_image(read_image(record["file_name"], max(record["width"], record["height"]))[0])


def _sample(record: Record, side: int) -> dict[str, Any]:
    truths, image = true_boxes(record), _pixels(record)
    boxes = tv_tensors.BoundingBoxes([*map(true_corners, truths)], format="XYXY", canvas_size=image.shape[1:])
    resize = v2.Resize(None, max_size=round(side * random.uniform(0.7, 1.2)))
    image, boxes = v2.Compose([resize, v2.RandomHorizontalFlip(), v2.ConvertBoundingBoxFormat("CXCYWH")])(image, boxes)
    classes = torch.tensor([box["category_id"] for box in truths])
    shares = boxes / torch.tensor([*image.shape[:0:-1]] * 2)
    return {"pixel_values": NORMALISE(image)[None], "labels": [{"class_labels": classes, "boxes": shares}]}


def fine_tune(data: Dataset, side: int, minutes: float) -> Any:
    """The schedule follows the clock."""
    random.seed(0)
    torch.manual_seed(0)
    model: Any = DetrForObjectDetection.from_pretrained(
        NAME, num_labels=len(data.classes), ignore_mismatched_sizes=True
    )
    groups: dict[str, list[torch.Tensor]] = {prefix: [] for prefix in RATES}
    for name, weight in model.train().named_parameters():
        groups[next(filter(name.startswith, RATES))].append(weight)
    optimizer = torch.optim.AdamW([{"params": each} for each in groups.values()], weight_decay=1e-4, fused=True)
    start, steps = time.perf_counter(), 0
    while (spent := (time.perf_counter() - start) / 60 / minutes) < 1:
        for group, rate in zip(optimizer.param_groups, RATES.values(), strict=True):
            group["lr"] = rate * min(0.1 + 20 * spent, 1, 1 + math.cos(math.pi * spent))
        optimizer.zero_grad()
        for record in random.sample(data.records, BATCH):
            model(**_sample(record, side)).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        steps += 1
    print(f"{NAME}: {steps} steps")
    return model.eval()


@torch.no_grad()
def score(model: Any, data: Dataset, side: int) -> dict[str, float | None]:
    def detect(record: Record) -> Detections:
        output = model(NORMALISE(v2.Resize(None, max_size=side)(_pixels(record)))[None])
        scores, classes = output.logits[0].softmax(1)[:, :-1].max(1)
        boxes = box_convert(output.pred_boxes[0], "cxcywh", "xyxy").numpy() * ([record["width"], record["height"]] * 2)
        return Detections(np.zeros(len(boxes), int), classes.numpy(), boxes, scores.numpy())

    found = concatenate([*map(detect, data.records)])
    return score_detections(data.records, data.classes, found, best_of_each_class(found), None).summary
