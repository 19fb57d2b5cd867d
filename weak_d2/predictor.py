import os
from pathlib import Path
from typing import Any, Self, overload

import torch
from detectron2.config import CfgNode
from PIL import Image
from torch import nn

from .images import ImageSource, read_image
from .method import Method, Prediction
from .model_file import load_model
from .parallel import through_model
from .precision import autocast

PICTURE_SIDE = 1280


class Predictor:
    """A trained model. Call it on a path, a PIL image or an RGB array, or on a list of them."""

    method: Method

    def __init__(self, method: Method, cfg: CfgNode, model: nn.Module) -> None:
        self.method, self.cfg, self.model = method, cfg, model.eval()
        self._mapper = self.method.build_mapper(cfg, model, is_train=False)

    @classmethod
    def load(cls, model: str | Path, *overrides: str) -> Self:
        """Open a run folder or its model file. `overrides` are KEY, VALUE, ... as on the command line."""
        return cls(cls.method, *load_model(cls.method.add_config, model, overrides))

    @property
    def classes(self) -> list[str]:
        return list(self.cfg.WEAK.CLASSES)

    @overload
    def __call__(self, images: list[Any]) -> list[Prediction]: ...
    @overload
    def __call__(self, images: ImageSource) -> Prediction: ...
    def __call__(self, images: Any) -> Any:
        """Each image's entry of predictions.json."""
        if isinstance(images, list | tuple):
            for image in images:
                if isinstance(image, Image.Image):  # One that is listed twice must not be decoded by two threads.
                    image.load()
                    image.getexif()
            return list(through_model(self.cfg, self, images))
        return self._predict(images)

    def draw(self, source: ImageSource, side: int = PICTURE_SIDE) -> tuple[Prediction, Image.Image]:
        """The prediction, and a picture of it in which the image's long side is at most `side`."""
        prediction = self._predict(source)
        return prediction, self.method.draw(self.cfg, read_image(source, side)[0], prediction)

    @torch.no_grad()
    def _predict(self, source: ImageSource) -> Prediction:
        inputs = self._mapper.map_image(source, {})
        with autocast(self.cfg):
            output = self.model([inputs])[0]
        file = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        width, height = inputs["width"], inputs["height"]
        return {"file": file, "width": width, "height": height} | self.method.describe(self.cfg, output, width, height)
