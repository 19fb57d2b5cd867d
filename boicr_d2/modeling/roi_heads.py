"""The first teacher, the agents and any extra heads, behind Detectron2's interface for ROI heads."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from detectron2.structures import Instances
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn

from weak_d2.utils.choices import choose
from weak_d2.utils.errors import UserError

from .agents import AnchoredAgents, RefinementAgents
from .box_features import BOX_FEATURES_REGISTRY, BoxFeatures
from .extra_heads import EXTRA_HEAD_REGISTRY, ExtraHead, HeadOutputs, Supervision
from .losses import image_loss, mean_losses
from .miners import as_seeds
from .patches import PATCHES, normalised_patches
from .proposals.boxes import boxes_or_whole_image, sent_to
from .selection import Selection
from .supervision import Supervisor
from .teachers import TEACHER_REGISTRY


@ROI_HEADS_REGISTRY.register()
class BoostedOICRHeads(nn.Module):
    """Of its `targets` it reads `gt_classes`, as the image's tags. Without `agents`, it is WSDDN.

    It reads `gt_boxes` only where the targets have `is_seed`: those are a person's, and take the mined seeds' place.

    In training it returns, for each image, a list of each agent's seeds.
    """

    @configurable
    def __init__(
        self,
        *,
        in_features: Sequence[str],
        box_features: BoxFeatures,
        teacher: nn.Module,
        agents: RefinementAgents | None,
        supervisor: Supervisor,
        selection: Selection,
        extra_heads: Sequence[ExtraHead] = (),
    ) -> None:
        super().__init__()
        if extra_heads and agents is None:
            raise UserError("Box regression and other extra heads need BOICR.AGENTS 1 or more.")
        self.in_features, self.supervisor, self.selection = list(in_features), supervisor, selection
        self.box_features, self.teacher, self.agents = box_features, teacher, agents
        for head in extra_heads:
            self.add_module(head.name, head)
        self.reads_patches = any(getattr(part, "reads_patches", False) for part in self.children())

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        heads, boicr = cfg.MODEL.ROI_HEADS, cfg.BOICR
        for name in heads.IN_FEATURES:
            choose(input_shape.items(), "MODEL.ROI_HEADS.IN_FEATURES", name)
        if boicr.DISTILLATION and not boicr.AGENTS:
            raise UserError("BOICR.DISTILLATION needs BOICR.AGENTS 1 or more.")
        box_features = choose(BOX_FEATURES_REGISTRY, "BOICR.BOX_FEATURES", boicr.BOX_FEATURES)(cfg, input_shape)
        width = box_features.width
        agents: Callable[..., Any] = AnchoredAgents if boicr.ANCHOR_TO_TEACHER else RefinementAgents
        counts = {"num_classes": heads.NUM_CLASSES, "count": boicr.AGENTS, "distillation": boicr.DISTILLATION}
        extra = ["BoxRegressor"] * boicr.REGRESS_BOXES + ["PatchBoxes"] * boicr.PATCH_BOXES + [*boicr.EXTRA_HEADS]
        return {
            "in_features": heads.IN_FEATURES,
            "box_features": box_features,
            "teacher": choose(TEACHER_REGISTRY, "BOICR.TEACHER", boicr.TEACHER)(cfg, input_shape, width),
            "extra_heads": [
                choose(EXTRA_HEAD_REGISTRY, "BOICR.EXTRA_HEADS", name)(cfg, input_shape, width)
                for name in dict.fromkeys(extra)
            ],
            "agents": agents(box_width=width, **counts) if boicr.AGENTS else None,
            "supervisor": Supervisor(cfg),
            "selection": Selection(cfg),
        }

    @property
    def extra_heads(self) -> list[ExtraHead]:
        return [part for part in self.children() if isinstance(part, ExtraHead)]

    def forward(
        self,
        images: object,
        features: dict[str, Tensor],
        proposals: list[Instances],
        targets: list[Instances] | None = None,
    ) -> tuple[list[Any], dict[str, Tensor]]:
        maps = [{name: values[i : i + 1] for name, values in features.items()} for i in range(len(proposals))]
        boxes = [boxes_or_whole_image(each) for each in proposals]
        if not self.training:
            each_image = zip(maps, boxes, proposals, strict=True)
            return [self.selection.detections(*self.score(m, b), each.image_size) for m, b, each in each_image], {}
        if targets is None:
            raise UserError("BoostedOICRHeads needs `instances` for the tags. Call `weak_d2.register_data(cfg)` first.")
        seeds, losses = zip(*map(self._learn_from_image, maps, boxes, targets, strict=True), strict=True)
        return list(seeds), mean_losses(list(losses))

    def run(self, features: dict[str, Tensor], proposals: Tensor) -> HeadOutputs:
        if self.reads_patches:
            features = features | {PATCHES: normalised_patches(features, self.in_features)}
        vectors = self.box_features(features, proposals)
        teacher = self.teacher(features, proposals, vectors)
        logits = self.agents.logits(vectors, teacher) if self.agents else vectors.new_zeros(0)
        return HeadOutputs(features, proposals, vectors, teacher, logits)

    def _mean_scores(self, outputs: HeadOutputs) -> Tensor:
        return (
            self.agents.scores(outputs.logits, outputs.teacher).mean(0) if self.agents else outputs.teacher.box_scores
        )

    def _learn_from_image(
        self, features: dict[str, Tensor], boxes: Tensor, target: Instances
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        # Sizes are worked out where the proposals are, the CPU as a rule, so that a GPU is not waited for.
        device = next(iter(features.values())).device
        given = None
        if target.has("is_seed"):
            own = target[target.is_seed]
            boxes = torch.cat([own.gt_boxes.tensor.to(boxes.device), boxes])
            given = as_seeds(own.gt_boxes.tensor, own.gt_classes, torch.ones(len(own)), target.image_size)
            given = sent_to(device, given)
        boxes = boxes[self.box_features.find_distinct(boxes)[0]].to(device, non_blocking=True)
        tags = target.gt_classes.unique().to(device, non_blocking=True)
        outputs = self.run(features, boxes)
        supervision = self.supervise(outputs, tags, target.image_size, get_event_storage().iter, given)
        return supervision.seeds, self.losses(outputs, supervision)

    @torch.no_grad()
    def supervise(
        self, outputs: HeadOutputs, tags: Tensor, size: tuple[int, int], step: int, given: Instances | None = None
    ) -> Supervision:
        sources = self.agents.scores_to_mine(outputs.logits, outputs.teacher) if self.agents else []
        return self.supervisor(outputs.proposals, sources, tags, size, step, given)

    def losses(self, outputs: HeadOutputs, supervision: Supervision) -> dict[str, Tensor]:
        """The terms of eq. 10, and those of the optional parts."""
        teacher = outputs.teacher
        present = torch.zeros_like(teacher.image_scores).index_fill_(0, supervision.tags, 1)
        losses = {"loss_image": image_loss(teacher.image_scores, present)}
        if teacher.loss is not None:
            losses["loss_teacher"] = teacher.loss
        if self.agents:
            for name, logits, targets in zip(self.agents.names, outputs.logits, supervision.targets, strict=True):
                losses[f"loss_{name}"] = self.supervisor.loss(logits, targets)
        if heads := self.extra_heads:
            boxes, scores = outputs.proposals, self._mean_scores(outputs).detach()
            for head in heads:
                losses |= head.losses(outputs, boxes, scores, supervision)
                if (
                    head is not heads[-1]
                ):  # After its losses: autocast keeps a weight as first used, here without gradient.
                    with torch.no_grad():
                        boxes, scores = head.refine(outputs, boxes, scores)
        return losses

    def score(self, features: dict[str, Tensor], boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Each proposal's final box (R, 4) and scores (R, C), in one view of an image."""
        boxes = boxes.to(next(iter(features.values())).device)
        if not self.extra_heads:
            distinct, places = self.box_features.find_distinct(boxes)
            return boxes, self._mean_scores(self.run(features, boxes[distinct]))[places]
        outputs = self.run(features, boxes)
        scores = self._mean_scores(outputs)
        for head in self.extra_heads:
            boxes, scores = head.refine(outputs, boxes, scores)
        return boxes, scores
