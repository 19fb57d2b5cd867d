from typing import Any

from torch import nn

from weak_d2.data.mapper import Inputs

from .detection_model import DetectionModel
from .losses import mean_losses


class WithCachedFeatures(nn.Module):
    """Skips the backbone for inputs that bring their `features`, as `FeatureMapper`'s do. `on_images` takes others."""

    def __init__(self, model: DetectionModel, on_images: nn.Module) -> None:
        super().__init__()
        self.model, self.on_images = model, on_images

    def forward(self, batched_inputs: list[Inputs]) -> Any:
        if "features" not in batched_inputs[0]:
            return self.on_images(batched_inputs)
        results = [self._run(inputs) for inputs in batched_inputs]
        return mean_losses(results) if self.model.training else results

    def _run(self, inputs: Inputs) -> dict[str, Any]:
        model = self.model
        features = {
            name: values.to(model.device, non_blocking=True).float() for name, values in inputs["features"].items()
        }
        return (
            model.losses(inputs, features, inputs.get("picture")) if model.training else model.detect(inputs, features)
        )
