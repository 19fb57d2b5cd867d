"""Which patches make one object. Convolutions learn an object's extent badly from few boxes, and features show it."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LIKENESS, CONTEXT = 32, 24
USUAL_LOG_SIDE = 1.9  # Of a guess, in patches.
MOST_PAIRS = 2**24  # Of patches, in memory at once.


def cell_centres(height: int, width: int, like: Tensor) -> Tensor:
    """(H * W, 2): x and y, in cells."""
    rows, columns = (torch.arange(side, device=like.device) + 0.5 for side in (height, width))
    return torch.cartesian_prod(rows, columns).flip(1)


def quiet(layer: nn.Linear, bias: float = 0) -> nn.Linear:
    """An output layer that starts by saying little."""
    with torch.no_grad():
        layer.weight.mul_(0.1)
    nn.init.constant_(layer.bias, bias)
    return layer


class Extents(NamedTuple):
    """A box for each patch. Both are (P, 2), in patches."""

    centres: Tensor
    log_sides: Tensor

    def corrected(self, by: Tensor) -> Extents:
        """By (P, 4) shifts and growths. The growth is bounded, since a free one can run away."""
        log_sides = self.log_sides + 2 * (by[:, 2:] / 2).tanh()
        return Extents(self.centres + by[:, :2] * log_sides.exp() / 2, log_sides)

    def corners(self) -> Tensor:
        halves = self.log_sides.exp() / 2
        return torch.cat([self.centres - halves, self.centres + halves], 1)


class Masks(NamedTuple):
    """Each patch's mask, by its shadows on the two axes: logits that a column or a row holds a part of it."""

    guesses: Extents
    columns: Tensor  # (P, W)
    rows: Tensor  # (P, H)
    extents: Extents


def _measure(shadows: Tensor) -> Tensor:
    """(P, 3) for (P, length) logits: the middle of each shadow, its log length, and how sharp it is."""
    cover = shadows.sigmoid() + 1e-4
    length, places = cover.sum(1), torch.arange(cover.shape[1], device=cover.device) + 0.5
    return torch.stack([cover @ places / length, (length + 0.3).log(), cover.square().sum(1) / length], 1)


class PatchMasks(nn.Module):
    """A patch guesses its object's box. Its mask holds the patches that are like it, lie there, and guess alike.

    Boxes alone teach the masks, through their shadows, as in BoxInst (Tian et al. 2021).
    """

    def __init__(self, width: int, token_width: int) -> None:
        super().__init__()
        self.describe, self.decide = nn.Linear(width, LIKENESS + CONTEXT), quiet(nn.Linear(width, 8))
        self.from_tokens = nn.Linear(token_width, LIKENESS, bias=False)  # Their edges are sharper than the U-Net's.
        self.log_sharpness = nn.Parameter(torch.zeros(1))
        self.gather = nn.Linear(8 + CONTEXT, width)

    def forward(self, patches: Tensor, tokens: Tensor) -> tuple[Tensor, Masks]:
        """From (H, W, D) maps: the (P, width) patches, with what each has learnt of its mask added."""
        grid, patches = patches.shape[:2], patches.flatten(0, 1)
        looks, context = self.describe(patches).float().split([LIKENESS, CONTEXT], 1)
        raw_looks = self.from_tokens(tokens).flatten(0, 1).float()
        looks = F.normalize(looks + raw_looks - raw_looks.mean(0), dim=1)
        corrections, tuning = self.decide(patches).float().chunk(2, 1)
        with torch.autocast(patches.device.type, enabled=False):  # Squares of places need the digits.
            places = cell_centres(grid[0], grid[1], patches)
            guesses = Extents(places, torch.full_like(places, USUAL_LOG_SIDE)).corrected(corrections)
            queries, keys = self._factors(looks, places, guesses, tuning)
            some_context = context.unflatten(0, grid)[::2, ::2].flatten(0, 1)

            def summarise(queries: Tensor) -> tuple[Tensor, Tensor, Tensor]:
                masks = (keys @ queries.T).unflatten(0, grid)
                shares = masks[::2, ::2].flatten(0, 1).T.softmax(1)
                return masks.max(0).values.T, masks.max(1).values.T, shares @ some_context

            is_whole = torch.compiler.is_exporting()  # A graph cannot choose its number of parts.
            parts = map(summarise, [queries] if is_whole else queries.split(max(MOST_PAIRS // len(keys), 1)))
            columns, rows, context = map(torch.cat, zip(*parts, strict=True))
            centres, log_sides, sharpness = torch.stack([_measure(columns), _measure(rows)], 2).unbind(1)
        offsets = (6 * (centres - places) / log_sides.exp()).clamp(-8, 8)
        found = [offsets, 2 * log_sides - 3, 3 * (log_sides - guesses.log_sides), 6 * sharpness - 5, context]
        return patches + self.gather(torch.cat(found, 1)), Masks(guesses, columns, rows, Extents(centres, log_sides))

    def _factors(self, looks: Tensor, places: Tensor, guesses: Extents, tuning: Tensor) -> tuple[Tensor, Tensor]:
        """Queries and keys whose product is a mask's logit: likeness, less two squared distances from its centre."""
        sharpness, ones = 8 * (3 * self.log_sharpness).exp(), torch.ones_like(looks[:, :1])
        centres, points = guesses.centres - places.mean(0), torch.cat([places, guesses.centres], 1)
        centres, points = centres.repeat(1, 2), points - places.mean(0).repeat(2)
        falloff = 3 * (tuning[:, :2, None].tanh() - 2 * guesses.log_sides[:, None]).exp().flatten(1)
        own = 3 * tuning[:, 2:3] - sharpness / 2 - (falloff * centres.square()).sum(1, keepdim=True)
        queries = torch.cat([sharpness * looks, 2 * falloff * centres, -falloff, own, ones], 1)
        return queries, torch.cat([looks, points, points.square(), ones, 3 * tuning[:, 3:]], 1)
