import numpy as np
import pytest
import torch
from helpers import make_cfg, random_boxes
from torchvision.ops import box_iou

from boicr_d2.modeling import MINER_REGISTRY, Targets, Thresholds, ThresholdSchedule, best_box, nearest_seed
from boicr_d2.modeling.losses import cluster_cross_entropy, image_loss, two_stream_scores
from boicr_d2.modeling.miners import graph_centres, mine, top_share_apart
from boicr_d2.modeling.thresholds import adaptive_lambda


def random_image(seed):
    random = np.random.default_rng(seed)
    count = int(random.choice([1, 2, 7, 60]))
    tags = torch.from_numpy(np.sort(random.choice(5, random.integers(1, 4), replace=False)))
    return torch.from_numpy(random_boxes(random, count)), torch.from_numpy(random.random((count, 5), np.float32)), tags


@pytest.mark.parametrize("seed", range(25))
def test_labels_and_weights_follow_the_plain_rule(seed):
    boxes, scores, tags = random_image(seed)
    thresholds = Thresholds(*np.random.default_rng(seed).uniform(0, 0.5, 2))
    labels, weights, _ = nearest_seed(boxes, mine(best_box, boxes, scores, tags, (0, 0)), thresholds, 5)
    overlaps = box_iou(boxes, boxes)
    for row in range(len(boxes)):
        tag = max(tags.tolist(), key=lambda tag: overlaps[row, scores[:, tag].argmax()])  # The first of equals.
        overlap = overlaps[row, scores[:, tag].argmax()]
        assert labels[row] == (tag if overlap >= thresholds.positive else 5)
        assert weights[row] == (scores[:, tag].max() if overlap >= thresholds.ignore else 0)


@pytest.mark.parametrize("name", [name for name, _ in MINER_REGISTRY])
@pytest.mark.parametrize("seed", range(10))
def test_every_miner_gives_each_tag_a_seed_that_weighs_its_best_score(name, seed):
    boxes, scores, tags = random_image(seed)
    seeds = mine(MINER_REGISTRY.get(name), boxes, scores, tags, (100, 100))
    assert torch.equal(seeds.gt_classes.unique(), tags)
    assert all(seeds.gt_weights[seeds.gt_classes == tag].max() == scores[:, tag].max() for tag in tags)
    assert (box_iou(seeds.gt_boxes.tensor, boxes).amax(1) == 1).all()


@pytest.mark.parametrize(
    ("config", "first", "last"),
    [("row1", (0.5, 0), (0.5, 0)), ("row2", (0, 0), (0.5, 0)), ("row3", (0, 0.51), (0.5, 0.01))],
)
def test_thresholds_of_the_ablations(config, first, last):
    schedule = ThresholdSchedule(make_cfg("boicr", None, {"SOLVER.MAX_ITER": 1000}, f"boicr/table1_{config}"))
    assert schedule(0) == pytest.approx(first)
    assert schedule(1000) == pytest.approx(last)


def test_the_papers_order_never_ignores_a_positive():
    schedule = ThresholdSchedule(make_cfg("boicr", settings={"BOICR.POSITIVES_FIRST": True, "SOLVER.MAX_ITER": 50_000}))
    assert schedule(500).ignore == schedule(500).positive
    assert schedule(50_000).ignore == pytest.approx(0.01)


def test_one_class_has_a_gradient():
    logits = torch.randn(6, 1, requires_grad=True)
    image_loss(two_stream_scores(logits, torch.randn(6, 1)).sum(0), torch.zeros(1)).backward()
    assert (logits.grad > 0).all()


@pytest.mark.parametrize(
    ("config", "steps"), [("boicr_vgg16", 50_000), ("boicr/authors_solver", 25_000), ("boicr/voc2012", 90_000)]
)
def test_the_published_schedules_have_l_b_100(config, steps):
    assert ThresholdSchedule(make_cfg("boicr", config=config))(777).positive == pytest.approx(
        adaptive_lambda(777, steps, 100)
    )


@pytest.mark.parametrize("steps", [500, 5000, 200_000])
def test_lambda_has_the_papers_curve_at_any_length(steps):
    schedule = ThresholdSchedule(make_cfg("boicr", None, {"SOLVER.MAX_ITER": steps}, "boicr_vgg16"))
    assert schedule(steps // 20).positive == pytest.approx(adaptive_lambda(2500, 50_000, 100))


def test_mist_takes_what_nms_leaves_of_the_top_share():
    near, far = [[x, 0, x + 10, 10] for x in (0, 1, 30)], [[100 + 20 * i, 0, 110 + 20 * i, 10] for i in range(17)]
    scores = torch.linspace(1, 0, 20)[:, None]
    rows, columns = top_share_apart(torch.tensor(near + far).float(), torch.cat([scores, scores.flip(0)], dim=1))
    assert sorted(zip(columns.tolist(), rows.tolist(), strict=True)) == [(0, 0), (0, 2), (1, 17), (1, 18), (1, 19)]


def test_pcl_takes_the_best_connected_of_the_top_proposals():
    boxes = torch.tensor([[x, 0, x + 10, 10] for x in (0, 3, 6, 50, 3, 80, 90)]).float()
    seeds = graph_centres(boxes, torch.tensor([0.9, 0.8, 0.85, 0.82, 0.45, 0.01, 0.0])[:, None])
    assert seeds.gt_boxes.tensor[:, 0].tolist() == [3, 50]
    assert seeds.gt_weights.tolist() == pytest.approx([0.9, 0.82])


def test_pcls_loss_judges_a_cluster_by_its_mean():
    logits = torch.randn(5, 3, requires_grad=True)
    targets = Targets(
        torch.tensor([0, 0, 1, 2, 2]), torch.tensor([0.9, 0.9, 0.5, 0.9, 0.3]), torch.tensor([0, 0, 1, 0, 2])
    )
    p = logits.softmax(1)
    expected = -(0.9 * 2 * p[:2, 0].mean().log() + 0.5 * p[2, 1].log() + 0.9 * p[3, 2].log() + 0.3 * p[4, 2].log()) / 5
    loss = cluster_cross_entropy(logits, targets)
    torch.testing.assert_close(
        (loss, torch.autograd.grad(loss, logits)), (expected, torch.autograd.grad(expected, logits))
    )
