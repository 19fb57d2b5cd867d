"""The first teacher, K refinement agents and the distillation agent, on shared box features.

Shapes: R proposals, C classes, A agents (the distillation agent, if there is one, is the last).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from detectron2.structures import Instances
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn
from torchvision.ops import clip_boxes_to_image

from weak_d2.choices import choose
from weak_d2.errors import UserError

from ..proposals.boxes import boxes_or_whole_image
from .box_features import BOX_FEATURES_REGISTRY, BoxFeatures
from .losses import agent_loss, distillation_scores, image_loss, mean_losses
from .mining import MINER_REGISTRY, Miner, Supervision, Thresholds, ThresholdSchedule, supervise
from .patch_boxes import PatchBoxes
from .regression import BoxRegressor
from .selection import Selection, vote
from .teachers import TEACHER_REGISTRY, Lesson, PatchTeacher, new_linear


class Outputs(NamedTuple):
    boxes: Tensor  # (R, 4)
    vectors: Tensor  # (R, width)
    lesson: Lesson
    logits: Tensor  # (A, R, C + 1)


@ROI_HEADS_REGISTRY.register()
class BoostedOICRHeads(nn.Module):
    """Of its `targets` it reads only `gt_classes`, as the image's tags."""

    @configurable
    def __init__(
        self,
        *,
        num_classes: int,
        box_features: BoxFeatures,
        teacher: nn.Module,
        miner: Miner,
        regressor: BoxRegressor | None,
        agents: int,
        distillation: bool,
        thresholds: Callable[[int], Thresholds],
        negative_weight: float,
        anchored: bool,
        balanced: bool,
        selection: Selection,
        patch_boxes: PatchBoxes | None = None,
    ) -> None:
        super().__init__()
        if agents < (distillation or regressor is not None):
            raise UserError("BOICR.AGENTS must be 1 or more, or 0 without distillation and box regression.")
        if patch_boxes and not isinstance(teacher, PatchTeacher):
            raise UserError("BOICR.PATCH_BOXES needs the maps of BOICR.TEACHER PatchTeacher.")
        self.num_classes, self.anchored = num_classes, anchored
        self.box_features, self.teacher, self.miner, self.regressor = box_features, teacher, miner, regressor
        self.refinements, self.distillation = agents, distillation
        self.agents = new_linear(box_features.width, (agents + distillation) * (num_classes + 1)) if agents else None
        self.thresholds, self.negative_weight = thresholds, negative_weight
        self.balanced, self.selection, self.patch_boxes = balanced, selection, patch_boxes

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        heads, boicr = cfg.MODEL.ROI_HEADS, cfg.BOICR
        for name in heads.IN_FEATURES:
            choose(input_shape.items(), "MODEL.ROI_HEADS.IN_FEATURES", name)
        box_features = choose(BOX_FEATURES_REGISTRY, "BOICR.BOX_FEATURES", boicr.BOX_FEATURES)(cfg, input_shape)
        offset_weights = cfg.MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS
        return {
            "num_classes": heads.NUM_CLASSES,
            "box_features": box_features,
            "teacher": choose(TEACHER_REGISTRY, "BOICR.TEACHER", boicr.TEACHER)(cfg, input_shape, box_features.width),
            "miner": choose(MINER_REGISTRY, "BOICR.MINER", boicr.MINER),
            "regressor": BoxRegressor(box_features.width, offset_weights) if boicr.REGRESS_BOXES else None,
            "patch_boxes": PatchBoxes(cfg, input_shape) if boicr.PATCH_BOXES else None,
            "agents": boicr.AGENTS,
            "distillation": boicr.DISTILLATION,
            "thresholds": ThresholdSchedule(boicr.clone(), cfg.SOLVER.MAX_ITER),
            "negative_weight": boicr.NEGATIVE_WEIGHT,
            "anchored": boicr.ANCHOR_TO_TEACHER,
            "balanced": boicr.BALANCE_SEEDS,
            "selection": Selection(
                heads.SCORE_THRESH_TEST,
                heads.NMS_THRESH_TEST,
                cfg.TEST.DETECTIONS_PER_IMAGE,
                boicr.BOX_VOTING,
                boicr.NESTED_DECAY,
            ),
        }

    def forward(
        self,
        images: object,
        features: dict[str, Tensor],
        proposals: list[Instances],
        targets: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        maps = [{name: values[i : i + 1] for name, values in features.items()} for i in range(len(proposals))]
        boxes = [boxes_or_whole_image(each) for each in proposals]
        if not self.training:
            each_image = zip(maps, boxes, proposals, strict=True)
            return [self.selection.detections(*self.score(m, b), each.image_size) for m, b, each in each_image], {}
        assert targets is not None
        losses = [self._image_losses(*image) for image in zip(maps, boxes, targets, strict=True)]
        return proposals, mean_losses(losses)

    def _run(self, features: dict[str, Tensor], boxes: Tensor) -> Outputs:
        vectors = self.box_features(features, boxes)
        lesson = self.teacher(features, boxes, vectors)
        logits = self.agents(vectors) if self.agents else vectors[:, :0]
        shape = self.refinements + self.distillation, self.num_classes + 1
        logits = logits.float().unflatten(1, shape).transpose(0, 1)
        if lesson.evidence is not None:
            logits = logits + nn.functional.pad(lesson.evidence, (0, 1))
        return Outputs(boxes, vectors, lesson, logits)

    def _agent_scores(self, lesson: Lesson, logits: Tensor) -> Tensor:
        scores = logits.softmax(2)[..., :-1]
        return scores * lesson.box_scores if self.anchored else scores

    def _mean_scores(self, outputs: Outputs) -> Tensor:
        return self._agent_scores(outputs.lesson, outputs.logits).mean(0) if self.agents else outputs.lesson.box_scores

    def _regressed(self, vectors: Tensor, boxes: Tensor) -> Tensor:
        return self.regressor(vectors, boxes) if self.regressor else boxes

    def _image_losses(self, features: dict[str, Tensor], boxes: Tensor, target: Instances) -> dict[str, Tensor]:
        # Sizes are worked out where the proposals are, the CPU as a rule, so that a GPU is not waited for.
        device = next(iter(features.values())).device
        boxes = boxes[self.box_features.find_distinct(boxes)[0]].to(device, non_blocking=True)
        tags = target.gt_classes.unique().to(device, non_blocking=True)
        outputs = self._run(features, boxes)
        losses = self.losses(outputs, tags, get_event_storage().iter)
        if self.patch_boxes:  # After `losses`: autocast keeps a weight as first used, and there it has no gradient.
            seeds = self._final_seeds(outputs, tags, target.image_size)
            losses["loss_patch_boxes"] = self.patch_boxes.loss(features, *seeds)
        return losses

    @torch.no_grad()
    def _final_seeds(self, outputs: Outputs, tags: Tensor, size: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor]:
        """The boxes, scores and maps of the seeds that all agents together give, placed as detections are."""
        boxes, scores = outputs.boxes, self._mean_scores(outputs)
        rows, columns = self.miner(boxes, scores[:, tags]) if len(tags) else (tags, tags)
        moved = clip_boxes_to_image(self._regressed(outputs.vectors, boxes), size)
        classes, maps = tags[columns], outputs.lesson.maps
        assert maps is not None
        return vote(moved[rows], classes, moved, scores), scores[rows, classes], maps[..., classes]

    def losses(self, outputs: Outputs, tags: Tensor, step: int) -> dict[str, Tensor]:
        """The terms of eq. 10, and those of the optional parts."""
        boxes, vectors, lesson, logits = outputs
        present = torch.zeros_like(lesson.image_scores).index_fill_(0, tags, 1)
        losses = {"loss_image": image_loss(lesson.image_scores, present)}
        if lesson.own_loss is not None:
            losses["loss_teacher"] = lesson.own_loss
        supervision = self.supervision(outputs, tags, step)
        for agent, (labels, weights, _) in enumerate(supervision):
            name = f"agent{agent + 1}" if agent < self.refinements else "distillation"
            losses[f"loss_{name}"] = agent_loss(logits[agent], labels, weights)
        if self.regressor:
            losses["loss_boxes"] = self.regressor.loss(vectors, boxes, supervision[-1], self.num_classes)
        return losses

    @torch.no_grad()
    def supervision(self, outputs: Outputs, tags: Tensor, step: int) -> list[Supervision]:
        """Each agent's labels: from the first teacher, from the agent before it, or from all K."""
        boxes, _, lesson, logits = outputs
        if not len(tags):
            background = tags.new_full((len(boxes),), self.num_classes)
            return [Supervision(background, boxes.new_full((len(boxes),), self.negative_weight), boxes)] * len(logits)
        scores = self._agent_scores(lesson, logits[: self.refinements])
        teachers = [lesson.box_scores, *scores][: self.refinements] + [distillation_scores(scores)] * self.distillation
        thresholds = self.thresholds(step)
        return [supervise(boxes, teacher, tags, self.miner, thresholds, self.balanced) for teacher in teachers]

    def score(self, features: dict[str, Tensor], boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Each proposal's final box (R, 4) and scores (R, C), in one view of an image."""
        features, boxes = dict(features), boxes.to(next(iter(features.values())).device)
        distinct, places = self.box_features.find_distinct(boxes)
        outputs = self._run(features, boxes[distinct])
        boxes, scores = self._regressed(outputs.vectors[places], boxes), self._mean_scores(outputs)[places]
        if self.patch_boxes:
            scores = scores * self.patch_boxes(features, boxes, outputs.lesson.maps)
        return boxes, scores
