from collections.abc import Iterable, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY, build_backbone
from detectron2.utils.events import get_event_storage
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms.functional import pil_to_tensor

from ..utils.choices import choose
from ..utils.drawing import COLOURS, Canvas, side_by_side
from ..utils.errors import UserError


class ImageModel(nn.Module):
    """What both meta-architectures start with: pixel normalisation, a backbone, and pictures for TensorBoard."""

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(
        self,
        *,
        backbone: Any,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
        input_format: str = "RGB",
        vis_period: int = 0,
    ) -> None:
        super().__init__()
        self.backbone, self.input_format, self.vis_period = backbone, input_format, vis_period
        self.register_buffer("pixel_mean", torch.tensor([*pixel_mean]).view(3, 1, 1), persistent=False)
        self.register_buffer("pixel_std", torch.tensor([*pixel_std]).view(3, 1, 1), persistent=False)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        choose(BACKBONE_REGISTRY, "MODEL.BACKBONE.NAME", cfg.MODEL.BACKBONE.NAME)
        return {
            "backbone": build_backbone(cfg),
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "input_format": cfg.INPUT.FORMAT,
            "vis_period": cfg.VIS_PERIOD,
        }

    @property
    def device(self) -> torch.device:
        return self.pixel_mean.device

    @staticmethod
    def tags_of(inputs: dict[str, Any]) -> list[int]:
        """A training image's classes: its `tags`, or else those of a stock mapper's `instances`."""
        if "tags" in inputs:
            return inputs["tags"]
        if "instances" not in inputs:
            raise UserError("A training input needs `tags`, which `weak_d2.register_data` gives to every record.")
        return inputs["instances"].gt_classes.unique().tolist()

    def normalise(self, image: Tensor) -> Tensor:
        return (image.to(self.device, non_blocking=True) - self.pixel_mean) / self.pixel_std

    def is_time_to_draw(self) -> bool:
        return bool(self.vis_period) and get_event_storage().iter % self.vis_period == 0

    def draw(self, title: str, image: Tensor, panels: Iterable[Iterable[tuple[Sequence[float], str]]]) -> None:
        """Log a (3, H, W) input once for each panel of boxes with captions."""
        pixels = (image.flip(0) if self.input_format == "BGR" else image).clamp(0, 255).byte()
        picture, pictures = Image.fromarray(pixels.permute(1, 2, 0).numpy(force=True)), []
        picture.thumbnail((480, 480))
        for panel in panels:
            canvas = Canvas(picture, image.shape[2])
            for index, (box, caption) in enumerate(panel):
                canvas.box(box, COLOURS[index % len(COLOURS)], caption)
            pictures.append(canvas.image)
        get_event_storage().put_image(title, pil_to_tensor(side_by_side(pictures)))
