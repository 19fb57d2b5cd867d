"""From a record to the model's input dict."""

from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import detection_utils
from detectron2.data import transforms as T
from torch import nn

from ..images import ImageSource, read_image
from ..seeds import seeded_by
from .dataset import Record

Inputs = dict[str, Any]
MIN_SIDE = 32  # A network's poolings would leave nothing of a thinner image.


class _Thicken(T.Augmentation):
    def get_transform(self, image: np.ndarray) -> T.Transform:
        height, width = image.shape[:2]
        if min(height, width) >= MIN_SIDE:
            return T.NoOpTransform()
        return T.ResizeTransform(height, width, max(height, MIN_SIDE), max(width, MIN_SIDE))


class Mapper:
    """Like `DatasetMapper`, but it reads photos as people have them, and withholds the true boxes.

    Several threads may call it at once.
    """

    def __init__(self, cfg: CfgNode, model: nn.Module, is_train: bool) -> None:
        self.read_side = cfg.INPUT.READ_SIDE
        self.channel_step = -1 if cfg.INPUT.FORMAT == "BGR" else 1
        self.augmentations = T.AugmentationList([_Thicken(), *self.build_augmentations(cfg, is_train), _Thicken()])

    def build_augmentations(self, cfg: CfgNode, is_train: bool) -> list[T.Augmentation]:
        return detection_utils.build_augmentation(cfg, is_train)

    def fill_caches(self, records: list[Record]) -> None:
        """Compute ahead, sharing the work among processes, whatever this mapper keeps on disk."""

    def __call__(self, record: Record) -> Inputs:
        return self.map_image(record["file_name"], record)

    def map_image(self, source: ImageSource, record: Record) -> Inputs:
        image, (width, height) = read_image(source, self.read_side)
        augmented = T.AugInput(np.asarray(image))
        with seeded_by(record):
            transforms = T.ResizeTransform(height, width, image.height, image.width) + self.augmentations(augmented)
        pixels = augmented.image[:, :, :: self.channel_step].copy()
        inputs = {key: value for key, value in record.items() if key != "annotations"}
        inputs |= {"image": torch.from_numpy(pixels).permute(2, 0, 1), "width": width, "height": height}
        self.add_geometry(inputs, record, source, transforms)
        return inputs

    def add_geometry(self, inputs: Inputs, record: Record, source: ImageSource, transforms: T.Transform) -> None:
        """Add what must follow the image through `transforms`, which start from the full upright image."""
