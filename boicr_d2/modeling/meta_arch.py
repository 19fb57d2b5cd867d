"""Boosted-OICR's model: a backbone, a source of proposals, and the ROI heads."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import (
    META_ARCH_REGISTRY,
    PROPOSAL_GENERATOR_REGISTRY,
    build_proposal_generator,
    build_roi_heads,
)
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn

from weak_d2.data.mapper import Inputs
from weak_d2.utils.choices import choose
from weak_d2.utils.errors import UserError
from weak_d2.utils.seeds import seed_of

from .detection_model import DetectionModel, Features, image_size
from .proposals.boxes import boxes_or_whole_image
from .selection import Selection


@META_ARCH_REGISTRY.register()
class BoostedOICR(DetectionModel):
    """Takes Detectron2's input dicts with `tags`, and perhaps a person's `seeds`. It computes missing `proposals`."""

    @configurable
    def __init__(
        self,
        *,
        proposal_generator: nn.Module | None,
        roi_heads: Any,
        min_proposal_side: float = 0,
        max_proposals: int = 4096,
        class_names: Sequence[str] = (),
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        self.proposal_generator, self.roi_heads = proposal_generator, roi_heads
        self.min_proposal_side, self.max_proposals, self.class_names = min_proposal_side, max_proposals, [*class_names]

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        shared = super().from_config(cfg)
        shapes, source = shared["backbone"].output_shape(), cfg.MODEL.PROPOSAL_GENERATOR
        if source.NAME != "PrecomputedProposals":
            choose(PROPOSAL_GENERATOR_REGISTRY, "MODEL.PROPOSAL_GENERATOR.NAME", source.NAME)
        return shared | {
            "proposal_generator": build_proposal_generator(cfg, shapes),
            "roi_heads": build_roi_heads(cfg, shapes),
            "min_proposal_side": source.MIN_SIZE,
            "max_proposals": cfg.MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE,
            "class_names": cfg.WEAK.CLASSES,
        }

    @property
    def selection(self) -> Selection:  # type: ignore[override]
        return self.roi_heads.selection

    def detect(self, inputs: Inputs, features: Features) -> dict[str, Instances]:
        proposals = inputs["proposals"] if "proposals" in inputs else self.propose(inputs["image"], features)[0]
        boxes, scores = self.roi_heads.score(features, boxes_or_whole_image(self._large_enough(proposals)))
        return self.select(inputs, boxes, scores, proposals.image_size)

    def propose(self, image: Tensor, features: Features, target: Instances | None = None) -> tuple[Instances, Features]:
        """The proposals, and the generator's losses."""
        if self.proposal_generator is None:
            raise UserError("With PrecomputedProposals, every input needs `proposals`.")
        images = ImageList(self.normalise(image)[None], [image_size(image)])
        (proposals,), losses = self.proposal_generator(images, features, None if target is None else [target])
        return proposals, losses

    def _large_enough(self, proposals: Instances) -> Instances:
        return proposals[proposals.proposal_boxes.nonempty(self.min_proposal_side)]

    def given_boxes(self, inputs: Inputs) -> Tensor | None:
        return boxes_or_whole_image(self._large_enough(inputs["proposals"])) if "proposals" in inputs else None

    def losses(self, inputs: Inputs, features: Features, picture: Callable[[], Tensor] | None = None) -> Features:
        size = inputs["proposals"].image_size if "proposals" in inputs else image_size(inputs["image"])
        target = self._target(inputs, size)
        given = (inputs["proposals"], {}) if "proposals" in inputs else self.propose(inputs["image"], features, target)
        proposals, proposal_losses = self._large_enough(given[0]), given[1]
        if len(proposals) > self.max_proposals:
            chosen = np.random.default_rng(seed_of(inputs)).permutation(len(proposals))[: self.max_proposals]
            proposals = proposals[torch.from_numpy(chosen)]
        (seeds,), losses = self.roi_heads(None, features, [proposals], [target])
        if isinstance(seeds, list) and seeds and self.is_time_to_draw():
            seeds = [each[each.gt_weights > 0] for each in seeds]
            panels = [zip(each.gt_boxes.tensor.tolist(), self._captions(each), strict=True) for each in seeds]
            self.draw("The seeds of each agent", picture() if picture else inputs["image"], panels)
        return losses | proposal_losses

    def _target(self, inputs: Inputs, size: tuple[int, int]) -> Instances:
        tags = Instances(size, gt_classes=torch.tensor(self.tags_of(inputs), dtype=torch.long))
        if "seeds" not in inputs:
            return tags
        tags.gt_boxes, tags.is_seed = Boxes(torch.zeros(len(tags), 4)), torch.zeros(len(tags), dtype=torch.bool)
        return Instances.cat([tags, inputs["seeds"]])

    def _captions(self, seeds: Instances) -> list[str]:
        pairs = zip(seeds.gt_classes.tolist(), seeds.gt_weights.tolist(), strict=True)
        return [f"{self.class_names[label] if self.class_names else label} {weight:.2f}" for label, weight in pairs]

    def score_view(self, image: Tensor, proposals: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        features = self.features_of(image)
        if proposals is None:
            proposals = boxes_or_whole_image(self._large_enough(self.propose(image, features)[0]))
        boxes, scores = self.roi_heads.score(features, proposals)
        return proposals, boxes, scores
