"""The classifier: an object head, a region head and a concatenation head on one backbone."""

from collections.abc import Callable
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, PROPOSAL_GENERATOR_REGISTRY
from torch import Tensor, nn

from weak_d2.data.mapper import Inputs
from weak_d2.modeling.image_model import ImageModel
from weak_d2.modeling.timm_backbones import FEATURES
from weak_d2.modeling.vit import ATTENTION, CLASS_TOKEN
from weak_d2.utils.choices import choose
from weak_d2.utils.errors import UserError

from .attention import ATTENTION_MAPS, Maps, grad_cam, to_original
from .crop import SquareCrop
from .losses import Criterion, Regions, ensemble
from .regions import crop_regions
from .whitening import Whitening


@META_ARCH_REGISTRY.register()
class FDL(ImageModel):
    """Takes Detectron2's input dicts, with images of any size and one class in `tags`.

    At test it returns, per image: `probabilities` (C,); those of each of its `heads`; `part_boxes` (K, 4) in
    original pixels, with `part_scores`; and `attention` (C, h, w), which covers the box `frame`.
    """

    @configurable
    def __init__(
        self,
        *,
        num_classes: int,
        crop: SquareCrop,
        proposal_generator: Any,
        criterion: Criterion,
        region_size: int = 224,
        top_regions: int = 4,
        whole_image: bool = False,
        pooled_feature: str = FEATURES,
        whitening: Whitening | None = None,
        dropout: float = 0.5,
        attention_map: Callable[[Maps, Tensor], Tensor] = grad_cam,
        attention_threshold: float = 0.125,
        mask_side: int = 224,
        **shared: Any,
    ) -> None:
        """Without a `proposal_generator` it is the plain classifier. With `whole_image`, it predicts as one."""
        super().__init__(**shared)
        self.crop, self.proposal_generator, self.criterion = crop, proposal_generator, criterion
        self.region_size, self.top_regions, self.whole_image = region_size, top_regions, whole_image
        self.pooled_feature, self.whitening, self.dropout = pooled_feature, whitening, nn.Dropout(dropout)
        self.attention_map, self.attention_threshold, self.mask_side = attention_map, attention_threshold, mask_side
        width = self.backbone.output_shape()[FEATURES].channels
        self.object_head = nn.Linear(width, num_classes)
        if proposal_generator is not None:
            self.region_head = nn.Linear(width, num_classes)
            self.concatenation_head = nn.Linear(width * (top_regions + 1), num_classes)
        if self.whitening:  # The few steps that follow would not undo a random start.
            for head in self.children():
                if isinstance(head, nn.Linear):
                    nn.init.zeros_(head.weight)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        fdl, num_classes = cfg.FDL, cfg.MODEL.ROI_HEADS.NUM_CLASSES
        if fdl.REGIONS and not 1 <= fdl.TOP_REGIONS <= fdl.REGIONS:
            raise UserError("FDL.TOP_REGIONS must be between 1 and FDL.REGIONS.")
        shared = super().from_config(cfg)
        shapes = shared["backbone"].output_shape()
        if (fdl.CLASS_TOKEN or fdl.ATTENTION_MAP == "foreground") and not {ATTENTION, CLASS_TOKEN} <= shapes.keys():
            raise UserError("FDL.CLASS_TOKEN and the foreground map need a FrozenViT.")
        if fdl.WHITEN and any(weight.requires_grad for weight in shared["backbone"].parameters()):
            raise UserError("FDL.WHITEN needs a wholly frozen backbone: a FrozenViT with MODEL.BACKBONE.FREEZE_AT 100.")
        rpn = choose(PROPOSAL_GENERATOR_REGISTRY, "MODEL.PROPOSAL_GENERATOR.NAME", cfg.MODEL.PROPOSAL_GENERATOR.NAME)
        return shared | {
            "num_classes": num_classes,
            "crop": SquareCrop(cfg),
            "proposal_generator": rpn(cfg, shapes) if fdl.REGIONS else None,
            "criterion": Criterion(cfg),
            "region_size": fdl.REGION_SIZE,
            "top_regions": fdl.TOP_REGIONS,
            "whole_image": fdl.WHOLE_IMAGE,
            "pooled_feature": CLASS_TOKEN if fdl.CLASS_TOKEN else FEATURES,
            "whitening": Whitening(shapes[FEATURES].channels, num_classes) if fdl.WHITEN else None,
            "dropout": fdl.DROPOUT,
            "attention_map": choose(ATTENTION_MAPS.items(), "FDL.ATTENTION_MAP", fdl.ATTENTION_MAP),
            "attention_threshold": fdl.ATTENTION_THRESH,
            "mask_side": fdl.MASK_SIDE,
        }

    def forward(self, batched_inputs: list[Inputs]) -> Any:
        views = (self.crop(self.normalise(inputs["image"]), inputs, self.training) for inputs in batched_inputs)
        crops, frames = zip(*views, strict=True)
        images = torch.stack(crops)
        features = self.backbone(self.crop.without_detail(images))
        vectors, proposals = self._pool(features)[:, None], None
        if self.proposal_generator is not None and (self.training or not self.whole_image):
            proposals = boxes, _ = self.proposal_generator.propose(features, self.region_count())
            closer = self.backbone(crop_regions(images, boxes * images.shape[2], self.region_size))
            vectors = torch.cat([vectors, self._pool(closer).view(len(images), -1, vectors.shape[2])], dim=1)
        if not self.training:
            attention = self.attention_map(features, self._class_weights()).float()
            return self._outputs(frames, *self._classify(vectors, proposals), attention)
        if proposals and self.is_time_to_draw():
            pixels, captions = (
                images[0] * self.pixel_std + self.pixel_mean,
                (f"{s:.2f}" for s in proposals[1][0].tolist()),
            )
            self.draw("The RPN's regions", pixels, [zip((boxes[0] * images.shape[2]).tolist(), captions, strict=True)])
        labels = torch.tensor([self.tags_of(inputs)[0] for inputs in batched_inputs]).to(self.device, non_blocking=True)
        if self.whitening:
            self.whitening.observe(vectors, labels)
        return self.criterion(*self._classify(vectors, proposals), labels)

    def region_count(self) -> int:
        """Prediction uses only the top K, so the rest need not be cropped."""
        return self.proposal_generator.regions if self.training else self.top_regions

    def _pool(self, features: dict[str, Tensor]) -> Tensor:
        return features[self.pooled_feature].mean((2, 3))

    def _class_weights(self) -> Tensor:
        """(C, D): the gradient of the object head's logits with respect to the pooled vector."""
        weights = self.object_head.weight
        return weights @ self.whitening.projection.T if self.whitening else weights

    def _classify(self, vectors: Tensor, proposals: tuple[Tensor, Tensor] | None) -> tuple[Tensor, Regions | None]:
        """The three heads, on (N, 1 + M, D) vectors: the whole image's, then its regions', best first."""
        vectors = self.whitening(vectors) if self.whitening else vectors
        logits = self.object_head(self.dropout(vectors[:, 0])).float()
        if proposals is None:
            return logits, None
        concatenation = vectors[:, : 1 + self.top_regions].flatten(1)  # Eq. 2
        each_region = self.region_head(self.dropout(vectors[:, 1:])).float()
        return logits, Regions(*proposals, each_region, self.concatenation_head(self.dropout(concatenation)).float())

    def _outputs(
        self, frames: tuple[Tensor, ...], logits: Tensor, regions: Regions | None, attention: Tensor
    ) -> list[dict[str, Any]]:
        probabilities = whole = logits.softmax(1).cpu()
        heads, boxes, scores = {}, torch.zeros(len(logits), 0, 4), torch.zeros(len(logits), 0)
        if regions is not None:
            boxes, scores, each_region = (each[:, : self.top_regions].cpu() for each in regions[:3])
            each_region, joint = each_region.softmax(2), regions.concatenation_logits.softmax(1).cpu()
            probabilities = ensemble(whole, each_region, joint)
            heads = {"object": whole, "regions": each_region.mean(1), "concatenation": joint}
        return [
            {
                "probabilities": probabilities[index],
                "heads": {name: values[index] for name, values in heads.items()},
                "part_boxes": to_original(boxes[index].clamp(0, 1), frame),
                "part_scores": scores[index],
                "attention": attention[index].cpu(),
                "attention_threshold": self.attention_threshold,
                "mask_side": self.mask_side,
                "frame": frame,
            }
            for index, frame in enumerate(frames)
        ]
