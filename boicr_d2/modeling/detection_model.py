"""What teacher and student share. Images go one at a time, since padding would make each depend on its batch."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from detectron2.modeling import detector_postprocess
from detectron2.structures import Instances
from torch import Tensor

from weak_d2.data.mapper import Inputs
from weak_d2.modeling.image_model import ImageModel
from weak_d2.ops.sizes import Size

from .losses import mean_losses
from .selection import Selection

type Features = dict[str, Tensor]


class DetectionModel(ImageModel, ABC):
    """At test it returns `instances`, and `best`: the best box of every class, whatever the thresholds."""

    selection: Selection

    def forward(self, batched_inputs: list[Inputs]) -> Any:
        if self.training:
            return mean_losses([self.losses(inputs, self.features_of(inputs["image"])) for inputs in batched_inputs])
        return [self.detect(inputs, self.features_of(inputs["image"])) for inputs in batched_inputs]

    def features_of(self, image: Tensor) -> Features:
        return self.backbone(self.normalise(image)[None])

    @abstractmethod
    def losses(self, inputs: Inputs, features: Features, picture: Callable[[], Tensor] | None = None) -> Features:
        """Of one image. `picture` gives its pixels for drawing, if the inputs lack them."""

    @abstractmethod
    def detect(self, inputs: Inputs, features: Features) -> dict[str, Instances]: ...

    @abstractmethod
    def score_view(self, image: Tensor, proposals: Tensor | None = None) -> tuple[Tensor | None, Tensor, Tensor]:
        """For one (3, H, W) view: its (R, 4) proposals, if it has any, their final boxes, and their (R, C) scores."""

    def select(self, inputs: Inputs, boxes: Tensor, scores: Tensor, size: Size) -> dict[str, Instances]:
        """The output for an image of `size`, in the original's pixels."""
        selection = self.selection
        results = {"instances": selection.detections(boxes, scores, size), "best": selection.best(boxes, scores, size)}
        height, width = inputs.get("height", size[0]), inputs.get("width", size[1])
        return {name: detector_postprocess(each, height, width) for name, each in results.items()}


def image_size(image: Tensor) -> Size:
    return int(image.shape[1]), int(image.shape[2])
