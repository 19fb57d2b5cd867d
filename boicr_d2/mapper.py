from detectron2.config import CfgNode
from detectron2.data import detection_utils
from detectron2.data import transforms as T
from torch import nn

from weak_d2.data.dataset import Record
from weak_d2.data.mapper import Inputs, Mapper
from weak_d2.images import ImageSource

from .proposals.boxes import as_proposals
from .proposals.selective_search import Search


class DetectionMapper(Mapper):
    """Adds `proposals` from a file or from Selective Search, unless the model makes its own from features."""

    def __init__(self, cfg: CfgNode, model: nn.Module, is_train: bool) -> None:
        super().__init__(cfg, model, is_train)
        searches = cfg.MODEL.PROPOSAL_GENERATOR.NAME in ("SelectiveSearch", "PrecomputedProposals")
        self.search = Search(cfg) if searches else None
        self.gives_boxes = is_train and cfg.BOICR.TRAIN_ON_BOXES

    def build_augmentations(self, cfg: CfgNode, is_train: bool) -> list[T.Augmentation]:
        makes_own_views = not is_train and cfg.TEST.AUG.ENABLED and cfg.MODEL.META_ARCHITECTURE == "BoostedOICR"
        return [] if makes_own_views else super().build_augmentations(cfg, is_train)

    def fill_caches(self, records: list[Record]) -> None:
        if self.search:
            self.search.fill_cache([record["file_name"] for record in records if "proposal_boxes" not in record])

    def add_geometry(self, inputs: Inputs, record: Record, source: ImageSource, transforms: T.Transform) -> None:
        size = tuple(inputs["image"].shape[1:])
        boxes = inputs.pop("proposal_boxes", None)
        if boxes is None and self.search:
            boxes = self.search.cached(record["file_name"]) if "file_name" in record else self.search(source)
        if boxes is not None:
            inputs["proposals"] = as_proposals(transforms.apply_box(boxes), size)
        if self.gives_boxes:
            moved = [
                detection_utils.transform_instance_annotations(dict(box), transforms, size)
                for box in record["annotations"]
            ]
            inputs["instances"] = detection_utils.filter_empty_instances(
                detection_utils.annotations_to_instances(moved, size)
            )
