import os
from collections.abc import Iterable, Iterator, Mapping
from operator import length_hint
from pathlib import Path
from typing import Any, Self, overload

from detectron2.config import CfgNode
from PIL import Image
from torch import nn

from ..data.images import ImageSource, is_image_source, read_image
from ..data.mapper import Inputs
from ..data.video import Frame, Video
from ..utils.errors import UserError
from .inference import Inference
from .loading import load_model
from .method import Method, Prediction, method_of

PICTURE_SIDE = 1280


def _decoded(image: Any) -> Any:
    """A PIL image that is listed twice must not be decoded by two threads."""
    if isinstance(image, Image.Image):
        image.load()
        image.getexif()
    return image


class Predictor:
    """A trained model. Call it on a path, a file's bytes, a PIL image, an array or a tensor, or on several."""

    method: Method

    def __init__(self, cfg: CfgNode, model: nn.Module) -> None:
        self.method, self.cfg, self.model = method_of(cfg), cfg, model.eval()
        self.inference = Inference(cfg, model)
        self._mapper = self.method.build_mapper(cfg, is_train=False)
        self._mapper.prepare(model, [])

    @classmethod
    def load(cls, model: str | Path, *overrides: str) -> Self:
        """Open a run folder or its model file. `overrides` are KEY, VALUE, ... as on the command line."""
        return cls(*load_model(cls.method, model, overrides))

    @property
    def classes(self) -> list[str]:
        return list(self.cfg.WEAK.CLASSES)

    @overload
    def __call__(self, images: ImageSource) -> Prediction: ...
    @overload
    def __call__(self, images: list[Any] | tuple[Any, ...] | Iterator[Any]) -> list[Prediction]: ...
    def __call__(self, images: Any) -> Any:
        """Each image's entry of predictions.json."""
        is_batch = getattr(images, "ndim", 0) == 4
        if not is_batch and (
            is_image_source(images) or isinstance(images, Mapping) or not isinstance(images, Iterable)
        ):
            return self._predict(images)
        runtime = self.inference.runtime.for_count(length_hint(images, 2))
        return list(runtime.map(self._predict, map(_decoded, images)))

    def draw(self, source: ImageSource, side: int = PICTURE_SIDE) -> tuple[Prediction, Image.Image]:
        """The prediction, and a picture of it in which the image's long side is at most `side`."""
        prediction = self._predict(source)
        return prediction, self.picture(source, prediction, side)

    def picture(self, source: ImageSource, prediction: Prediction, side: int = PICTURE_SIDE) -> Image.Image:
        return self.method.draw(self.cfg, read_image(source, side)[0], prediction)

    def video(self, file: str | Path, fps: float | None = None) -> Iterator[Prediction]:
        """The entries of all frames, or of `fps` to a second, as they come. Damage is raised after the last."""
        video = Video(Path(file), fps)
        yield from self.inference.runtime.map(lambda frame: self.on_frame(file, frame, frame.image()), video)
        if video.damage:
            raise UserError(video.damage)

    def on_frame(self, file: str | Path, frame: Frame, image: Image.Image) -> Prediction:
        place = {"file": os.fspath(file), "frame": frame.number, "time": frame.time}
        return place | self._describe(self._mapper.map_image(image, {}))

    def draw_scored(self, file: str, side: int) -> Image.Image:
        """The picture for an image of a data set, from what scoring it left in the cache."""
        return self.picture(file, self._describe(self._mapper({"file_name": file})), side)

    def _describe(self, inputs: Inputs) -> Prediction:
        (output,) = self.inference([inputs])
        width, height = inputs["width"], inputs["height"]
        return {"width": width, "height": height} | self.method.describe(self.cfg, output, width, height)

    def _predict(self, source: ImageSource) -> Prediction:
        if not is_image_source(source):
            raise UserError(
                f"An image is a path, a file's bytes, a PIL image, an array or a tensor, not {type(source).__name__}."
            )
        file = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        return {"file": file} | self._describe(self._mapper.map_image(source, {}))
