import numpy as np
import pytest
import torch
from helpers import make_cfg, random_boxes
from torchvision.ops import box_iou

from boicr_d2.modeling.losses import image_loss, two_stream_scores
from boicr_d2.modeling.mining import MINER_REGISTRY, Thresholds, ThresholdSchedule, best_box, supervise


def random_image(seed):
    random = np.random.default_rng(seed)
    count = int(random.choice([1, 2, 7, 60]))
    tags = torch.from_numpy(np.sort(random.choice(5, random.integers(1, 4), replace=False)))
    return torch.from_numpy(random_boxes(random, count)), torch.from_numpy(random.random((count, 5), np.float32)), tags


@pytest.mark.parametrize("seed", range(25))
def test_labels_and_weights_follow_the_plain_rule(seed):
    boxes, scores, tags = random_image(seed)
    thresholds = Thresholds(*np.random.default_rng(seed).uniform(0, 0.5, 2))
    labels, weights, _ = supervise(boxes, scores, tags, best_box, thresholds)
    overlaps = box_iou(boxes, boxes)
    for row in range(len(boxes)):
        tag = max(tags.tolist(), key=lambda tag: overlaps[row, scores[:, tag].argmax()])  # The first of equals.
        overlap = overlaps[row, scores[:, tag].argmax()]
        assert labels[row] == (tag if overlap >= thresholds.positive else 5)
        assert weights[row] == (scores[:, tag].max() if overlap >= thresholds.ignore else 0)


@pytest.mark.parametrize("name", [name for name, _ in MINER_REGISTRY])
@pytest.mark.parametrize("seed", range(10))
def test_every_miner_seeds_each_tag_with_its_best_box(name, seed):
    boxes, scores, tags = random_image(seed)
    rows, columns = MINER_REGISTRY.get(name)(boxes, scores[:, tags])
    best = {(int(scores[:, tag].argmax()), column) for column, tag in enumerate(tags)}
    assert best <= set(zip(rows.tolist(), columns.tolist(), strict=True))


@pytest.mark.parametrize(
    ("config", "first", "last"),
    [("row1", (0.5, 0), (0.5, 0)), ("row2", (0, 0), (0.5, 0)), ("row3", (0, 0.51), (0.5, 0.01))],
)
def test_thresholds_of_the_ablations(config, first, last):
    schedule = ThresholdSchedule(make_cfg("boicr", config=f"boicr/table1_{config}").BOICR, 1000)
    assert schedule(0) == pytest.approx(first)
    assert schedule(1000) == pytest.approx(last)


def test_the_papers_order_never_ignores_a_positive():
    schedule = ThresholdSchedule(make_cfg("boicr", settings={"BOICR.POSITIVES_FIRST": True}).BOICR, 50_000)
    assert schedule(500).ignore == schedule(500).positive
    assert schedule(50_000).ignore == pytest.approx(0.01)


def test_one_class_has_a_gradient():
    logits = torch.randn(6, 1, requires_grad=True)
    image_loss(two_stream_scores(logits, torch.randn(6, 1)).sum(0), torch.zeros(1)).backward()
    assert (logits.grad > 0).all()
