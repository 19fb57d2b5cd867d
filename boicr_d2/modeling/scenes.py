"""One image's patches with its seeds, and made-up variations of it. Units are cells."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

MIN_SCALE = 0.4
OBJECT_LEVEL = 0.3  # Where its map is above this, a patch is part of a seed's object.


class Scene(NamedTuple):
    patches: Tensor  # (H, W, D)
    boxes: Tensor  # (S, 4)
    scores: Tensor  # (S,)
    maps: Tensor  # (H, W, S): the map of each seed's class, from 0 to 1


def cell_centres(shape: Sequence[int], device: torch.device) -> Tensor:
    """(H, W, 2) as x, y."""
    rows, columns = (torch.arange(count, device=device) + 0.5 for count in shape[:2])
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=2)


def point_weights(scene: Scene) -> Tensor:
    """(H, W, S): how surely a patch belongs to each seed. It is 0 outside the box, and highest at the centre."""
    centres = cell_centres(scene.maps.shape, scene.maps.device)[:, :, None]
    before, after = centres - scene.boxes[:, :2], scene.boxes[:, 2:] - centres
    centredness = (before.minimum(after).clamp(min=0) / before.maximum(after).clamp(min=1e-6)).prod(3)
    return centredness**0.25 * scene.maps


def move(scene: Scene, scale: Tensor, shift: Tensor, extent: Tensor) -> Scene:
    """The scene at `scale * (x, y) + shift`, on a grid of the given width and height. A negative scale mirrors."""
    width, height = extent.round().long().clamp(min=1).tolist()
    sources = (cell_centres((height, width), shift.device) - shift) / scale
    grid = sources * 2 / shift.new_tensor(scene.maps.shape[1::-1]) - 1

    def sample(values: Tensor, padding: str) -> Tensor:
        planes = values.float().permute(2, 0, 1)[None]
        return F.grid_sample(planes, grid[None], padding_mode=padding, align_corners=False)[0].permute(1, 2, 0)

    boxes = (scene.boxes.view(-1, 2, 2) * scale + shift).sort(1).values.flatten(1)
    return Scene(sample(scene.patches, "border"), boxes, scene.scores, sample(scene.maps, "zeros"))


def _uniform(low: float, high: float) -> float:
    return low + (high - low) * torch.rand(()).item()


def with_neighbour(scene: Scene, scale: float) -> Scene:
    """The scene at `scale`, with a copy of its best seed's object standing beside that one, or a little in front."""
    xy, best = scene.boxes.new_tensor, scene.scores.argmax()[None]
    seed = Scene(scene.patches, scene.boxes[best], scene.scores[best], scene.maps[..., best])
    corners = seed.boxes.view(2, 2)
    middle, half = corners.mean(0), (corners[1] - corners[0]) / 2

    size, overlap = _uniform(0.5, 1.1), _uniform(-0.1, 0.3)
    side, facing = (torch.randint(2, (2,)) * 2 - 1).tolist()
    step = xy([side * (1 + size - 2 * min(size, 1) * overlap), 1 - size * _uniform(0.5, 1.5)]) * half
    place, reach = (middle + step) * scale, half * size * scale
    margin = (reach - place).clamp(min=0)  # The grid grows to hold the copy.
    extent = (xy(scene.maps.shape[1::-1]) * scale).maximum(place + reach) + margin
    stretch = xy([facing, 1]) * size * scale
    back = move(scene, xy([scale, scale]), margin, extent)
    front = move(seed, stretch, place + margin - middle * stretch, extent)

    covered = (front.maps > OBJECT_LEVEL) & (point_weights(front) > 0)
    return Scene(
        torch.where(covered, front.patches, back.patches),
        torch.cat([back.boxes, front.boxes]),
        torch.cat([back.scores, front.scores]),
        torch.cat([back.maps * ~covered, front.maps * covered], dim=2),
    )


def vary(scene: Scene) -> Scene:
    """Seeds are mostly large and alone. So half the scenes shrink, and half gain a neighbour."""
    xy, scale = scene.boxes.new_tensor, min(_uniform(MIN_SCALE, 2 - MIN_SCALE), 1)
    if _uniform(0, 1) < 0.5:
        return with_neighbour(scene, scale)
    return move(scene, xy([scale, scale]), xy([0, 0]), xy(scene.maps.shape[1::-1]) * scale)
