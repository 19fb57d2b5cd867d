"""Which patches make one object. Convolutions alone learn the extent of large things badly from few boxes."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def cell_centres(height: int, width: int, like: Tensor) -> Tensor:
    """(H, W, 2): x and y, in cells."""
    rows, columns = (torch.arange(side, device=like.device) + 0.5 for side in (height, width))
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), 2)


class Groups(NamedTuple):
    """For each patch, the box that its group would fill evenly. Both are (H, W, 2), in patches."""

    offsets: Tensor  # To its centre.
    log_sides: Tensor


class Grouping(nn.Module):
    """Each patch attends to those that are like it and near it, within a reach of its own."""

    def __init__(self, width: int, likeness: int = 32, context: int = 36) -> None:
        super().__init__()
        self.widths = [likeness, 1, context]
        self.project, self.gather = nn.Linear(width, sum(self.widths)), nn.Linear(4 + context, width)
        self.log_sharpness = nn.Parameter(torch.zeros(1))

    def forward(self, patches: Tensor) -> tuple[Tensor, Groups]:
        """(H, W, width) patches, with what each has learnt of its group added."""
        height, width, _ = patches.shape
        looks, reach, context = self.project(patches).flatten(0, 1).float().split(self.widths, 1)
        with torch.autocast(patches.device.type, enabled=False):  # A variance needs the digits.
            places = cell_centres(height, width, patches).flatten(0, 1)
            places = places - places.mean(0)
            looks = F.normalize(looks, dim=1) * 3 * (3 * self.log_sharpness).exp()
            falloff = (-2 * (1.2 + 1.6 * (reach / 2).tanh())).exp() / 2  # Bounded: a free reach can run away.
            # The product of these is the likeness less falloff * distance ** 2, but for a constant of the query.
            queries = torch.cat([looks, 2 * falloff * places, -falloff], 1)
            keys = torch.cat([looks, places, places.square().sum(1, keepdim=True)], 1)
            values = torch.cat([places, places.square(), context], 1)
            # The fused kernel, which never holds all pairs, wants one width for all three.
            queries, keys = (F.pad(each, (0, values.shape[1] - each.shape[1])) for each in (queries, keys))
            means = F.scaled_dot_product_attention(queries[None, None], keys[None, None], values[None, None], scale=1)
            centres, squares, context = means[0, 0].unflatten(0, (height, width)).tensor_split([2, 4], 2)
            log_sides = (12 * (squares - centres.square()).clamp(min=0) + 1).log() / 2
            offsets = centres - places.unflatten(0, (height, width))
        found = torch.cat([6 * offsets / log_sides.exp(), 2 * log_sides - 3, context], 2)
        return patches + self.gather(found), Groups(offsets, log_sides)
