"""From a teacher's scores to seeds: the boxes that stand for an image's objects.

A miner is a function of `boxes` (R, 4) and `scores` (R, T), whose columns are the image's tags. It returns
`(rows, columns)`: proposal `rows[i]` is a seed of tag `columns[i]`, and weighs what it scores. One that has other
boxes or weights to give returns `as_seeds(boxes, columns, weights)`.
"""

import math
from collections.abc import Callable

import torch
from detectron2.structures import Boxes, Instances
from detectron2.utils.registry import Registry
from torch import Tensor
from torchvision.ops import batched_nms, box_iou

from .proposals.boxes import nesting, sent_to

MINER_REGISTRY = Registry("MINER")
type Miner = Callable[[Tensor, Tensor], tuple[Tensor, Tensor] | Instances]


def as_seeds(boxes: Tensor, classes: Tensor, weights: Tensor, image_size: tuple[int, int] = (0, 0)) -> Instances:
    return Instances(image_size, gt_boxes=Boxes(boxes), gt_classes=classes, gt_weights=weights)


def mine(miner: Miner, boxes: Tensor, scores: Tensor, tags: Tensor, image_size: tuple[int, int]) -> Instances:
    """The seeds, with class indices. `scores` is (R, C), and `tags` holds the classes present, ascending."""
    tagged = scores[:, tags]
    found = miner(boxes, tagged) if len(tags) else (tags, tags)
    if isinstance(found, Instances):
        return as_seeds(found.gt_boxes.tensor, tags[found.gt_classes], found.gt_weights, image_size)
    rows, columns = found
    return as_seeds(boxes[rows], tags[columns], tagged[rows, columns], image_size)


def mine_each(
    miner: Miner, boxes: Tensor, sources: list[Tensor], tags: Tensor, image_size: tuple[int, int]
) -> list[Instances]:
    """`mine` for several scores. A miner that gives every tag as many seeds takes them all in one call."""
    if miner not in (best_box, several_seeds) or not (sources and len(tags)):
        return [mine(miner, boxes, each, tags, image_size) for each in sources]
    classes = sources[0].shape[1]
    columns = torch.cat([tags + index * classes for index in range(len(sources))])
    seeds = mine(miner, boxes, torch.cat(sources, 1), columns, image_size)
    seeds.gt_classes, count = seeds.gt_classes % classes, len(seeds) // len(sources)
    return [seeds[start : start + count] for start in range(0, len(seeds), count)]


@MINER_REGISTRY.register()
def best_box(boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Eq. 3: the best proposal of each tag."""
    return scores.argmax(0), torch.arange(scores.shape[1], device=scores.device)


@MINER_REGISTRY.register()
def several_seeds(
    boxes: Tensor, scores: Tensor, most: int = 6, max_nesting: float = 0.4, floor: float = 0.4
) -> Instances:
    """A tag's best proposal, then the best that lies apart from those taken, down to `floor` times the best score.

    Counting them would wait for a GPU. So each tag has `most`: the spare ones repeat its first, and weigh nothing.
    """
    remaining, rounds = scores, []
    for _ in range(most):
        rounds.append(remaining.max(0))
        remaining = remaining.masked_fill(nesting(boxes, boxes[rounds[-1].indices]) > max_nesting, -1)
    values, rows = (torch.stack(each, dim=1) for each in zip(*rounds, strict=True))
    is_good, columns = values >= floor * values[:, :1], torch.arange(len(rows), device=rows.device)
    rows, columns = rows.where(is_good, rows[:, :1]), columns[:, None].expand_as(rows)
    return as_seeds(boxes[rows.flatten()], columns.flatten(), (values * is_good).flatten())


@MINER_REGISTRY.register()
def top_share_apart(boxes: Tensor, scores: Tensor, share: float = 0.15, max_iou: float = 0.2) -> tuple[Tensor, Tensor]:
    """MIST's algorithm 1 (Ren et al. 2020): what NMS leaves of each tag's best proposals."""
    values, rows = (each.T.flatten() for each in scores.topk(math.ceil(share * len(boxes)), dim=0))
    columns = torch.arange(scores.shape[1], device=rows.device).repeat_interleave(len(rows) // scores.shape[1])
    kept = batched_nms(boxes[rows], values, columns, max_iou)
    return rows[kept], columns[kept]


def _top_of_k_means(scores: Tensor, groups: int = 3, rounds: int = 20) -> Tensor:
    """The indices of the highest of the groups that k-means makes of (R,) scores."""
    means = torch.linspace(0, 1, groups, device=scores.device) * (scores.max() - scores.min()) + scores.min()
    for _ in range(rounds):
        members = torch.bucketize(scores, (means[1:] + means[:-1]) / 2, right=True)
        means, before = means.scatter_reduce(0, members, scores, "mean", include_self=False), means
        if means.equal(before):
            break
    return (members == members.max()).nonzero()[:, 0]


@MINER_REGISTRY.register()
def graph_centres(boxes: Tensor, scores: Tensor, edge_iou: float = 0.4, most: int = 5) -> Instances:
    """PCL's cluster centres (Tang et al. 2018): among a tag's top proposals, those that overlap the most others.

    A centre weighs as much as the best of its neighbours scores.
    """
    found, device, boxes = [], boxes.device, boxes.cpu()  # A GPU would be waited for at every turn.
    for column, own in enumerate(scores.T.cpu().contiguous()):
        rows, centres = _top_of_k_means(own), []
        edges = (box_iou(boxes[rows], boxes[rows]) > edge_iou).fill_diagonal_(True)
        while len(rows):
            neighbours = edges[centre := edges.sum(1).argmax()]
            centres.append((own[rows[neighbours]].max().item(), rows[centre].item(), column))
            rows, edges = rows[~neighbours], edges[~neighbours][:, ~neighbours]
        found += sorted(centres, reverse=True)[:most]
    weights, chosen, columns = map(torch.tensor, zip(*found, strict=True))
    return sent_to(device, as_seeds(boxes[chosen], columns, weights))
