"""The classifier: an object head, a region head and a concatenation head on one backbone."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, PROPOSAL_GENERATOR_REGISTRY
from torch import Tensor, nn

from weak_d2.backbones import FEATURES
from weak_d2.choices import choose
from weak_d2.data.mapper import Inputs
from weak_d2.errors import UserError
from weak_d2.frozen_vit import ATTENTION, CLASS_TOKEN
from weak_d2.image_model import ImageModel
from weak_d2.seeds import generator_for

from . import losses
from .attention import ATTENTION_MAPS, to_original
from .regions import crop_regions
from .whitening import Whitening


class Regions(NamedTuple):
    boxes: Tensor  # (N, M, 4) in shares of the input
    scores: Tensor  # (N, M)
    logits: Tensor  # (N, M, C)
    concatenation_logits: Tensor  # (N, C)


@META_ARCH_REGISTRY.register()
class FDL(ImageModel):
    """Takes Detectron2's input dicts, with images of any size and one class in `tags`.

    At test it returns, per image: `probabilities` (C,); those of each of its `heads`; `part_boxes` (K, 4) in
    original pixels, with `part_scores`; and `attention` (C, h, w), which covers the box `frame`.
    """

    @configurable
    def __init__(self, *, proposal_generator: Any, num_classes: int, settings: CfgNode, **shared: Any) -> None:
        super().__init__(**shared)
        self.proposal_generator, self.settings = proposal_generator, settings
        width = self.backbone.output_shape()[FEATURES].channels
        self.attention_map = choose(ATTENTION_MAPS.items(), "FDL.ATTENTION_MAP", settings.ATTENTION_MAP)
        self.whitening = Whitening(width, num_classes) if settings.WHITEN else None
        self.dropout = nn.Dropout(settings.DROPOUT)
        self.object_head = nn.Linear(width, num_classes)
        if proposal_generator is not None:
            self.region_head = nn.Linear(width, num_classes)
            self.concatenation_head = nn.Linear(width * (settings.TOP_REGIONS + 1), num_classes)
        if self.whitening:  # The few steps that follow would not undo a random start.
            for head in self.children():
                if isinstance(head, nn.Linear):
                    nn.init.zeros_(head.weight)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        fdl = cfg.FDL
        if fdl.REGIONS and not 1 <= fdl.TOP_REGIONS <= fdl.REGIONS:
            raise UserError("FDL.TOP_REGIONS must be between 1 and FDL.REGIONS.")
        if fdl.CROP > fdl.RESIZE or fdl.DETAIL < 1:
            raise UserError("FDL.CROP cannot exceed FDL.RESIZE, and FDL.DETAIL is 1 or more.")
        shared = super().from_config(cfg)
        needs_vit = fdl.ATTENTION_PRIOR or fdl.CLASS_TOKEN or fdl.WHITEN or fdl.ATTENTION_MAP == "foreground"
        if needs_vit and not {ATTENTION, CLASS_TOKEN} <= shared["backbone"].output_shape().keys():
            raise UserError("FDL.ATTENTION_PRIOR, CLASS_TOKEN, WHITEN and the foreground map need a FrozenViT.")
        rpn = choose(PROPOSAL_GENERATOR_REGISTRY, "MODEL.PROPOSAL_GENERATOR.NAME", cfg.MODEL.PROPOSAL_GENERATOR.NAME)
        return shared | {
            "proposal_generator": rpn(cfg, shared["backbone"].output_shape()) if fdl.REGIONS else None,
            "num_classes": cfg.MODEL.ROI_HEADS.NUM_CLASSES,
            "settings": fdl.clone(),
        }

    def forward(self, batched_inputs: list[Inputs]) -> Any:
        crops, frames = zip(*map(self._crop, batched_inputs), strict=True)
        images = torch.stack(crops)
        features = self.backbone(F.avg_pool2d(images, self.settings.DETAIL) if self.settings.DETAIL > 1 else images)
        vectors, proposals = self._pool(features)[:, None], None
        if self.proposal_generator is not None and (self.training or not self.settings.WHOLE_IMAGE):
            proposals = boxes, _ = self.proposal_generator.propose(features, self.region_count())
            closer = self.backbone(crop_regions(images, boxes * images.shape[2], self.settings.REGION_SIZE))
            vectors = torch.cat([vectors, self._pool(closer).unflatten(0, boxes.shape[:2])], dim=1)
        if not self.training:
            attention = self.attention_map(features, self._class_weights()).float()
            return self._outputs(frames, *self._classify(vectors, proposals), attention)
        labels = torch.tensor([inputs["tags"][0] for inputs in batched_inputs]).to(self.device, non_blocking=True)
        if self.whitening:
            self.whitening.observe(vectors, labels)
        return self.losses(*self._classify(vectors, proposals), labels)

    def region_count(self) -> int:
        """Prediction uses only the top K, so the rest need not be cropped."""
        return self.settings.REGIONS if self.training else self.settings.TOP_REGIONS

    def _crop(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """The network's input, at `DETAIL` times its resolution, and the box of the original image that it shows."""
        image, detail = inputs["image"], self.settings.DETAIL
        resized, side = self.settings.RESIZE * detail, self.settings.CROP * detail
        full_height, width = inputs.get("height", image.shape[1]), inputs.get("width", image.shape[2])
        height = max(full_height - inputs.get("banner", 0), 1)
        image = image[:, : max(round(image.shape[1] * height / full_height), 1)]
        image = F.interpolate(self.normalise(image)[None], resized, mode="bilinear", antialias=True)[0]
        slack = resized - side
        left, top = generator_for(inputs).integers(slack + 1, size=2).tolist() if self.training else [slack // 2] * 2
        frame = torch.tensor([left, top, left + side, top + side]) * torch.tensor([width, height] * 2) / resized
        return image[:, top : top + side, left : left + side], frame

    def _pool(self, features: dict[str, Tensor]) -> Tensor:
        return features[CLASS_TOKEN if self.settings.CLASS_TOKEN else FEATURES].mean((2, 3))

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
        concatenation = vectors[:, : 1 + self.settings.TOP_REGIONS].flatten(1)  # Eq. 2
        each_region = self.region_head(self.dropout(vectors[:, 1:])).float()
        return logits, Regions(*proposals, each_region, self.concatenation_head(self.dropout(concatenation)).float())

    def losses(self, logits: Tensor, regions: Regions | None, labels: Tensor) -> dict[str, Tensor]:
        """The weighted terms of eq. 12."""
        terms = {"OBJECT": F.cross_entropy(logits, labels)}
        if regions is not None:
            probabilities = losses.true_class_probability(regions.logits, labels)
            divisor = regions.logits.shape[1] if self.settings.MEAN_REGION_LOSS else 1
            terms |= {
                "REGIONS": losses.region_loss(regions.logits, labels) / divisor,
                "CONCATENATION": F.cross_entropy(regions.concatenation_logits, labels),
                "PAIR": losses.pair_loss(regions.scores, probabilities),
                "POINT": losses.point_loss(regions.scores, probabilities),
                "DISTILLATION": losses.distillation_loss(logits, regions.logits, self.settings.TEMPERATURE),
            }
        return {f"loss_{name.lower()}": self.settings.LOSS_WEIGHTS[name] * term for name, term in terms.items()}

    def _outputs(
        self, frames: tuple[Tensor, ...], logits: Tensor, regions: Regions | None, attention: Tensor
    ) -> list[dict[str, Any]]:
        probabilities = whole = logits.softmax(1).cpu()
        heads, boxes, scores = {}, torch.zeros(len(logits), 0, 4), torch.zeros(len(logits), 0)
        if regions is not None:
            boxes, scores, each_region = (each[:, : self.settings.TOP_REGIONS].cpu() for each in regions[:3])
            each_region, joint = each_region.softmax(2), regions.concatenation_logits.softmax(1).cpu()
            probabilities = losses.ensemble(whole, each_region, joint)
            heads = {"object": whole, "regions": each_region.mean(1), "concatenation": joint}
        return [
            {
                "probabilities": probabilities[index],
                "heads": {name: values[index] for name, values in heads.items()},
                "part_boxes": to_original(boxes[index].clamp(0, 1), frame),
                "part_scores": scores[index],
                "attention": attention[index].cpu(),
                "attention_threshold": self.settings.ATTENTION_THRESH,
                "frame": frame,
            }
            for index, frame in enumerate(frames)
        ]
