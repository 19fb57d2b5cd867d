"""From a record to the model's input dict."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import transforms as T
from torch import nn

from ..ops.sizes import Size
from ..utils.choices import choose
from ..utils.errors import UserError
from ..utils.seeds import seed_of
from .dataset import Record
from .images import ImageSource, read_image

type Inputs = dict[str, Any]


class Mapper:
    """Like `DatasetMapper`, but it reads photos as people have them, and withholds the true boxes.

    Its random choices follow from the record's `seed`, so several threads may call it at once.
    """

    needs_model = False  # If it does, it stays in the model's process.

    @configurable
    def __init__(
        self,
        *,
        is_train: bool,
        min_sizes: Sequence[int] = (0,),
        max_size: int = 4000,
        sampling: str = "choice",
        flip: str = "none",
        read_side: int = 2000,
        min_side: int = 32,
        image_format: str = "RGB",
    ) -> None:
        """The short side becomes one of `min_sizes`, or with `sampling` "range" any between two. 0 leaves it."""
        if choose({"choice": False, "range": True}.items(), "INPUT.MIN_SIZE_TRAIN_SAMPLING", sampling):
            if len(min_sizes) != 2:
                raise UserError("With INPUT.MIN_SIZE_TRAIN_SAMPLING range, INPUT.MIN_SIZE_TRAIN must be two sizes.")
            min_sizes = range(min_sizes[0], min_sizes[1] + 1)
        self.is_train, self.min_sizes, self.max_size = is_train, list(min_sizes), max_size
        self.flip_axis = choose({"none": None, "vertical": 0, "horizontal": 1}.items(), "INPUT.RANDOM_FLIP", flip)
        self.channel_step = choose({"RGB": 1, "BGR": -1}.items(), "INPUT.FORMAT", image_format)
        self.read_side, self.min_side = read_side, min_side

    @classmethod
    def from_config(cls, cfg: CfgNode, is_train: bool = True) -> dict[str, Any]:
        given = cfg.INPUT
        return {
            "is_train": is_train,
            "min_sizes": given.MIN_SIZE_TRAIN if is_train else [given.MIN_SIZE_TEST],
            "max_size": given.MAX_SIZE_TRAIN if is_train else given.MAX_SIZE_TEST,
            "sampling": given.MIN_SIZE_TRAIN_SAMPLING if is_train else "choice",
            "flip": given.RANDOM_FLIP if is_train else "none",
            "read_side": given.READ_SIDE,
            "min_side": given.MIN_SIDE,
            "image_format": given.FORMAT,
        }

    def prepare(self, model: nn.Module, records: list[Record]) -> None:
        """Learn what is needed of the model, and fill any cache for `records`, sharing the work among processes."""

    def __call__(self, record: Record) -> Inputs:
        return self.map_image(record["file_name"], record)

    def random_for(self, record: Record) -> np.random.RandomState:
        return np.random.RandomState(seed_of(record) if self.is_train else 0)

    def choose_size(self, size: Size, random: np.random.RandomState) -> Size:
        side = random.choice(self.min_sizes)
        return T.ResizeShortestEdge.get_output_shape(*size, side, self.max_size) if side else size

    def choose_flip(self, size: Size, random: np.random.RandomState) -> T.Transform:
        if self.flip_axis is None or random.rand() >= 0.5:
            return T.NoOpTransform()
        return T.HFlipTransform(size[1]) if self.flip_axis else T.VFlipTransform(size[0])

    def _thickened(self, size: Size) -> Size:
        return max(size[0], self.min_side), max(size[1], self.min_side)

    def map_image(self, source: ImageSource, record: Record, flips: bool = True) -> Inputs:
        image, (width, height) = read_image(source, self.read_side)
        random, decoded = self.random_for(record), (image.height, image.width)
        size = self._thickened(self.choose_size(self._thickened(decoded), random))
        resize = T.ResizeTransform(*decoded, *size) if size != decoded else T.NoOpTransform()
        flip = self.choose_flip(size, random) if flips else T.NoOpTransform()
        pixels = T.TransformList([resize, flip]).apply_image(np.asarray(image))[:, :, :: self.channel_step].copy()
        inputs = {key: value for key, value in record.items() if key != "annotations"}
        inputs |= {"image": torch.from_numpy(pixels).permute(2, 0, 1), "width": width, "height": height}
        self.add_geometry(
            inputs, record, source, T.TransformList([T.ResizeTransform(height, width, *decoded), resize, flip])
        )
        return inputs

    def add_geometry(self, inputs: Inputs, record: Record, source: ImageSource, transforms: T.Transform) -> None:
        """Add what must follow the image through `transforms`, which start from the full upright image."""
