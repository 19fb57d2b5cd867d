"""The detector. Images go through it one at a time, since padding would make each depend on its batch."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import (
    META_ARCH_REGISTRY,
    PROPOSAL_GENERATOR_REGISTRY,
    build_proposal_generator,
    build_roi_heads,
    detector_postprocess,
)
from detectron2.structures import ImageList, Instances
from torch import Tensor, nn

from weak_d2.choices import choose
from weak_d2.data.mapper import Inputs
from weak_d2.errors import UserError
from weak_d2.image_model import ImageModel
from weak_d2.seeds import generator_for

from ..proposals.boxes import boxes_or_whole_image
from .losses import mean_losses
from .views import list_views


@META_ARCH_REGISTRY.register()
class BoostedOICR(ImageModel):
    """Takes Detectron2's input dicts with `tags`, and computes the `features` and `proposals` that they lack.

    At test it returns `instances`, and `best`: the best box of every class, whatever the thresholds.
    """

    @configurable
    def __init__(
        self,
        *,
        proposal_generator: nn.Module | None,
        roi_heads: Any,
        min_proposal_side: float,
        max_proposals: int,
        test_views: CfgNode | None,
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        self.proposal_generator, self.roi_heads = proposal_generator, roi_heads
        self.min_proposal_side, self.max_proposals, self.test_views = min_proposal_side, max_proposals, test_views

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        shared = super().from_config(cfg)
        shapes = shared["backbone"].output_shape()
        sources = [*PROPOSAL_GENERATOR_REGISTRY, ("PrecomputedProposals", None)]
        choose(sources, "MODEL.PROPOSAL_GENERATOR.NAME", cfg.MODEL.PROPOSAL_GENERATOR.NAME)
        return shared | {
            "proposal_generator": build_proposal_generator(cfg, shapes),
            "roi_heads": build_roi_heads(cfg, shapes),
            "min_proposal_side": cfg.MODEL.PROPOSAL_GENERATOR.MIN_SIZE,
            "max_proposals": cfg.MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE,
            "test_views": cfg.TEST.AUG.clone() if cfg.TEST.AUG.ENABLED else None,
        }

    def forward(self, batched_inputs: list[Inputs]) -> Any:
        if self.training:
            return mean_losses([self._losses(inputs) for inputs in batched_inputs])
        return [self._detect(inputs) for inputs in batched_inputs]

    def features_of(self, image: Tensor) -> dict[str, Tensor]:
        return self.backbone(self.normalise(image)[None])

    def propose(self, image: Tensor, features: dict[str, Tensor]) -> Instances:
        if self.proposal_generator is None:
            raise UserError("With PrecomputedProposals, every input needs `proposals`.")
        return self.proposal_generator(ImageList.from_tensors([self.normalise(image)]), features, None)[0][0]

    def _usable(self, proposals: Instances) -> Instances:
        return proposals[proposals.proposal_boxes.nonempty(self.min_proposal_side)]

    def _given_features(self, inputs: Inputs) -> dict[str, Tensor]:
        return {name: values.to(self.device).float() for name, values in inputs.get("features", {}).items()}

    def _losses(self, inputs: Inputs) -> dict[str, Tensor]:
        features = self._given_features(inputs) or self.features_of(inputs["image"])
        proposals = inputs["proposals"] if "proposals" in inputs else self.propose(inputs["image"], features)
        proposals = self._usable(proposals)
        if len(proposals) > self.max_proposals:
            chosen = generator_for(inputs).permutation(len(proposals))[: self.max_proposals]
            proposals = proposals[torch.from_numpy(chosen)]
        target = Instances(proposals.image_size, gt_classes=torch.tensor(inputs["tags"], dtype=torch.long))
        return self.roi_heads(None, features, [proposals], [target])[1]

    def _score_views(self, inputs: Inputs, size: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        """Each proposal's box and scores, averaged over the views."""
        boxes, found = boxes_or_whole_image(self._usable(inputs["proposals"])) if "proposals" in inputs else None, []
        for view in list_views(size, self.test_views):
            image = view.of_image(inputs["image"])
            features = self.features_of(image)
            if boxes is None:
                boxes = view.undo(boxes_or_whole_image(self._usable(self.propose(image, features))))
            moved, scores = self.roi_heads.score(features, view.of_boxes(boxes))
            found.append((view.undo(moved), scores))
        moved, scores = (torch.stack(each).mean(0) for each in zip(*found, strict=True))
        return moved, scores

    def _detect(self, inputs: Inputs) -> dict[str, Instances]:
        if features := self._given_features(inputs):
            size = inputs["proposals"].image_size
            boxes, scores = self.roi_heads.score(features, boxes_or_whole_image(self._usable(inputs["proposals"])))
        else:
            size = tuple(inputs["image"].shape[1:])
            boxes, scores = self._score_views(inputs, size)
        selection = self.roi_heads.selection
        results = {"instances": selection.detections(boxes, scores, size), "best": selection.best(boxes, scores, size)}
        height, width = inputs.get("height", size[0]), inputs.get("width", size[1])
        return {name: detector_postprocess(each, height, width) for name, each in results.items()}
