from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import detection_utils
from detectron2.data import transforms as T
from detectron2.structures import Boxes, Instances
from torch import nn

from weak_d2.data.dataset import Record
from weak_d2.data.images import ImageSource
from weak_d2.data.mapper import Inputs, Mapper
from weak_d2.ops.sizes import Size
from weak_d2.utils.choices import choose

from ..modeling.proposals.boxes import as_proposals
from ..modeling.proposals.selective_search import Search


def _no_instances(record: Record, transforms: T.Transform, size: Size) -> None:
    return None


def _tags_as_instances(record: Record, transforms: T.Transform, size: Size) -> Instances:
    whole = torch.tensor([0.0, 0, size[1], size[0]]).repeat(len(record["tags"]), 1)
    return Instances(size, gt_classes=torch.tensor(record["tags"], dtype=torch.long), gt_boxes=Boxes(whole))


def _boxes_as_instances(record: Record, transforms: T.Transform, size: Size) -> Instances:
    moved = [
        detection_utils.transform_instance_annotations(dict(box), transforms, size) for box in record["annotations"]
    ]
    return detection_utils.filter_empty_instances(detection_utils.annotations_to_instances(moved, size))


_INSTANCES = {"none": _no_instances, "tags": _tags_as_instances, "boxes": _boxes_as_instances}


def tags_travel_as_boxes(cfg: CfgNode) -> bool:
    """Whether our ROI heads stand in a stock model, which hands them only `instances`."""
    return not cfg.BOICR.TRAIN_ON_BOXES and cfg.MODEL.META_ARCHITECTURE == "GeneralizedRCNN"


class DetectionMapper(Mapper):
    """Adds `proposals` from a file or the `search`; for a stock model, also `instances` of the "tags" or "boxes"."""

    @configurable
    def __init__(
        self, *, search: Search | None, instances: str = "none", classes: Sequence[str] = (), **shared: Any
    ) -> None:
        """`classes` number a person's boxes, which become `seeds`."""
        super().__init__(**shared)
        self.class_indices = {name.casefold(): index for index, name in enumerate(classes)}
        self.search, self.make_instances = search, choose(_INSTANCES.items(), "instances", instances)

    @classmethod
    def from_config(cls, cfg: CfgNode, is_train: bool = True) -> dict[str, Any]:
        searches = cfg.MODEL.PROPOSAL_GENERATOR.NAME in ("SelectiveSearch", "PrecomputedProposals")
        instances = "boxes" if cfg.BOICR.TRAIN_ON_BOXES else "tags" if tags_travel_as_boxes(cfg) else "none"
        own: dict[str, Any] = {
            "search": Search(cfg) if searches else None,
            "instances": instances if is_train else "none",
        }
        own["classes"] = cfg.WEAK.CLASSES
        makes_own_views = not is_train and cfg.TEST.AUG.ENABLED
        return super().from_config(cfg, is_train) | own | ({"min_sizes": [0]} if makes_own_views else {})

    def prepare(self, model: nn.Module, records: list[Record]) -> None:
        if self.search and records:
            self.search.fill_cache([record["file_name"] for record in records if "proposal_boxes" not in record])

    def add_geometry(self, inputs: Inputs, record: Record, source: ImageSource, transforms: T.Transform) -> None:
        size = tuple(inputs["image"].shape[1:])
        boxes = inputs.pop("proposal_boxes", None)
        if boxes is None and self.search:
            boxes = self.search.cached(record["file_name"]) if "file_name" in record else self.search(source)
        if boxes is not None:
            inputs["proposals"] = as_proposals(transforms.apply_box(boxes), size)
        if (instances := self.make_instances(record, transforms, size)) is not None:
            inputs["instances"] = instances
        inputs |= self.seeds(record, transforms, size)

    def given_boxes(self, record: Record) -> list[tuple[list[float], int, float, bool]]:
        """Its `GivenBox`es of the model's classes, with their numbers."""
        boxes, indices = record.get("given_boxes", ()), self.class_indices
        return [(box, indices[label], weight, extent) for box, label, weight, extent in boxes if label in indices]

    def seeds(self, record: Record, transforms: T.Transform, size: Size) -> Inputs:
        if not (self.is_train and (sure := [each for each in self.given_boxes(record) if each[2]])):
            return {}
        corners, classes, *_ = zip(*sure, strict=True)
        boxes = Boxes(torch.from_numpy(transforms.apply_box(np.array(corners))))
        boxes.clip(size)
        seeds = Instances(size, gt_classes=torch.tensor(classes), gt_boxes=boxes, is_seed=torch.ones(len(boxes)).bool())
        return {"seeds": seeds[boxes.nonempty()]}
