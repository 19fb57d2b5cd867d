from torch import Tensor

from weak_d2.modeling.exported import Exported


class ExportedFDL(Exported):
    output_names = ("scores",)

    def forward(self, image: Tensor) -> Tensor:
        return self.model([{"image": self.pixels(image)}])[0]["probabilities"]
