"""The parts of the laptop recipe, on a tiny random ViT."""

import json
import shutil

import numpy as np
import pytest
import torch
from helpers import (
    TINY_LAPTOP,
    assert_near,
    losses_of,
    make_cfg,
    make_inputs,
    make_mapper,
    make_model,
    make_records,
    random_boxes,
    run_cli,
    wrapped,
)

from boicr_d2 import Detector
from boicr_d2.modeling import Targets, Thresholds, as_seeds, best_box, nearest_seed, with_balanced_seeds
from boicr_d2.modeling.extra_heads import HeadOutputs, Supervision
from boicr_d2.modeling.miners import mine, mine_each, several_seeds
from boicr_d2.modeling.patches import normalised_patches
from boicr_d2.modeling.proposals.clusters import merge_clusters
from boicr_d2.modeling.region_means import inner_grid, outer_strips, region_means, to_cells
from boicr_d2.modeling.regression import BoxRegressor
from boicr_d2.modeling.selection import Selection
from demo.pictures import write_toys
from weak_d2 import UserError, register_data
from weak_d2.modeling.vit import FrozenViT


def laptop_cfg(data, settings=None):
    return make_cfg("boicr", data, settings, TINY_LAPTOP["boicr"])


def plain_clusters(vectors, power):
    height, width, _ = vectors.shape
    clusters, boxes = [[cell] for cell in np.ndindex(height, width)], []

    def cost(pair):
        a, b = pair
        difference = np.mean([vectors[cell] for cell in a], 0) - np.mean([vectors[cell] for cell in b], 0)
        return (difference**2).sum() * (len(a) * len(b) / (len(a) + len(b))) ** power

    def touch(a, b):
        return any(abs(y - v) + abs(x - u) == 1 for y, x in a for v, u in b)

    while len(clusters) > 1:
        a, b = min(((a, b) for i, a in enumerate(clusters) for b in clusters[:i] if touch(a, b)), key=cost)
        clusters = [cluster for cluster in clusters if cluster not in (a, b)] + [a + b]
        boxes.append([*np.min(a + b, 0)[::-1], *np.max(a + b, 0)[::-1] + 1])
    return boxes


@pytest.mark.parametrize("power", [1.0, 0.1])
@pytest.mark.parametrize("grid", [(4, 5), (1, 6), (6, 1), (1, 1)])
def test_clusters_merge_as_the_plain_rule_says(grid, power):
    vectors = np.random.default_rng(0).normal(size=(*grid, 3)).astype(np.float32)
    assert merge_clusters(vectors, power).tolist() == plain_clusters(vectors, power)


def test_region_means_are_plain_means():
    values = torch.randn(9, 12, 5, requires_grad=True)
    cells = to_cells(torch.from_numpy(random_boxes(np.random.default_rng(0), 40, 90)), 10)
    regions = torch.cat([inner_grid(cells, 3), outer_strips(cells, 0.2)], dim=1)
    parts = [
        values[max(y0, 0) : max(y1, 0), max(x0, 0) : max(x1, 0)].flatten(0, 1)
        for x0, y0, x1, y1 in regions.flatten(0, 1)
    ]
    plain = torch.stack([part.sum(0) / max(len(part), 1) for part in parts]).view(40, 13, 5)
    fast, upstream = region_means(values, regions), torch.randn(40, 13, 5)
    assert_near(fast, plain)
    assert_near(*(torch.autograd.grad(each, values, upstream)[0] for each in (fast, plain)))


def test_the_grid_covers_the_box_and_the_strips_lie_outside():
    cells = torch.tensor([[2, 3, 12, 5]])
    assert inner_grid(cells, 2)[0].tolist() == [[2, 3, 7, 4], [2, 4, 7, 5], [7, 3, 12, 4], [7, 4, 12, 5]]
    assert outer_strips(cells, 0.2)[0].tolist() == [[0, 3, 2, 5], [12, 3, 14, 5], [2, 2, 12, 3], [2, 5, 12, 6]]


def test_several_seeds_takes_good_boxes_that_lie_apart():
    whole, part, neighbour, group, weak = [0, 0, 10, 10], [1, 1, 3, 3], [8, 0, 18, 10], [0, 0, 70, 10], [60, 0, 70, 10]
    boxes = torch.tensor([whole, part, neighbour, group, weak], dtype=torch.float32)
    seeds = several_seeds(boxes, torch.tensor([[0.9, 0.8, 0.7, 0.6, 0.1], [0.1, 0.1, 0.1, 0.9, 0.8]]).T)
    assert seeds.gt_boxes.tensor.tolist() == [whole, neighbour, *[whole] * 4, *[group] * 6]
    assert seeds.gt_classes.tolist() == [0] * 6 + [1] * 6
    assert_near(seeds.gt_weights, [0.9, 0.7, 0, 0, 0, 0, 0.9, 0, 0, 0, 0, 0])


@pytest.mark.parametrize("miner", [best_box, several_seeds])
def test_agents_mined_together_get_what_each_would_alone(miner):
    boxes, tags = torch.from_numpy(random_boxes(np.random.default_rng(0), 50)), torch.tensor([1, 3])
    sources = list(torch.rand(3, 50, 5) ** 4)
    for ours, scores in zip(mine_each(miner, boxes, sources, tags, (9, 9)), sources, strict=True):
        assert str(ours) == str(mine(miner, boxes, scores, tags, (9, 9)))


def test_balanced_seeds_count_alike_however_many_follow_them():
    large, small = [[0, 0, 50 + i, 50] for i in range(9)], [[80, 80, 90, 90]]
    boxes = torch.tensor([*large, *small, [0, 0, 20, 20], [0, 0, 25, 20], [85, 85, 95, 95], [200, 0, 210, 10]]).float()
    scores = torch.zeros(14, 2)
    scores[0, 0] = scores[9, 1] = 1
    seeds = mine(best_box, boxes, scores, torch.arange(2), (300, 300))
    labels, weights, _ = with_balanced_seeds(nearest_seed)(boxes, seeds, Thresholds(0.5, 0.05), 2)
    assert labels.tolist() == [0] * 9 + [1] + [2] * 4
    totals = torch.stack([group.sum() for group in weights.split([9, 1, 2, 1, 1])])
    assert_near(totals / len(boxes), [1 / 6, 1 / 6, 5 / 6, 5 / 6, 0])


def test_boxes_vote_and_nested_ones_lose_score():
    boxes = torch.tensor([[0.0, 0, 40, 40], [0, 0, 48, 40], [5, 5, 15, 15], [60, 60, 90, 90]])
    scores = torch.tensor([[0.75, 0.25, 0.5, 0.2], [0, 0, 0.3, 0]]).T
    selection = Selection(score_threshold=0.01, nms_threshold=0.45, voter_iou=0.5, nested_decay=0.8)
    found = selection.detections(boxes, scores, (100, 100))
    assert found.pred_classes.tolist() == [0, 1, 0, 0]
    assert_near(found.scores, [0.75, 0.3, 0.2, 0.1])
    assert_near(found.pred_boxes.tensor, [[0, 0, 42, 40], [5, 5, 15, 15], [60, 60, 90, 90], [5, 5, 15, 15]])
    assert_near(selection.best(boxes, scores, (100, 100)).pred_boxes.tensor, found.pred_boxes.tensor[:2])
    assert not len(selection.detections(boxes, scores * 0, (100, 100)))


@pytest.mark.parametrize(("flip", "axis"), [("vertical", 0), ("horizontal", 1)])
def test_training_mirrors_the_maps_with_their_boxes(data, flip, axis):
    cfg = laptop_cfg(data["boicr"], {"INPUT.RANDOM_FLIP": flip})
    model, record = make_model(cfg), make_records(cfg)[0]
    training, testing = (make_mapper(cfg, model, is_train) for is_train in (True, False))
    views = [testing(record), *(training(record) for _ in range(8))]
    maps = [view["features"]["features"][0].permute(1, 2, 0) for view in views]
    assert 0 < sum(each.equal(maps[0].flip(axis)) for each in maps) < 8
    means = [
        region_means(m, to_cells(v["proposals"].proposal_boxes.tensor, 16)) for m, v in zip(maps, views, strict=True)
    ]
    assert_near(torch.stack(means), means[0].expand(9, -1, -1))


def test_regression_learns_to_reach_the_seed_from_positives_only():
    regressor = BoxRegressor(box_width=2)
    boxes, seed = torch.tensor([[10.0, 10, 50, 50]] * 2), torch.tensor([[14.0, 8, 60, 44]])
    outputs, scores = HeadOutputs({}, boxes, torch.eye(2), None, None), torch.zeros(2, 3)
    targets = Targets(torch.tensor([0, 3]), torch.ones(2), torch.tensor([0, 0]))
    supervision = Supervision(None, [as_seeds(seed, torch.tensor([0]), torch.ones(1))], [targets], None)
    optimizer = torch.optim.SGD(regressor.parameters(), 0.3)
    for _ in range(60):
        optimizer.zero_grad()
        regressor.losses(outputs, boxes, scores, supervision)["loss_boxes"].backward()
        optimizer.step()
    assert_near(regressor.refine(outputs, boxes, scores)[0][0], seed[0], 1e-3)
    assert not regressor.offsets.weight[:, 1].any()


def test_mining_rules_and_regression_work_on_a_cnn(data):
    cfg = make_cfg("boicr", data["boicr"], {"BOICR.MINER": "several_seeds", "BOICR.REGRESS_BOXES": True})
    model = make_model(cfg)
    assert losses_of(model, make_inputs(cfg, model, 4, is_train=True), step=2)["loss_boxes"] > 0


def test_the_patch_teacher_prefers_the_whole_object(data):
    teacher = make_model(laptop_cfg(data["boicr"])).roi_heads.teacher
    patches = torch.zeros(1, 64, 10, 10)
    patches[:, :32] = 1
    patches[:, :, 2:8, 3:7] *= -1
    teacher.weight.data[1, :64] = teacher.weight.data[1, 64:] = patches[0, :, 2, 3] + 0.5
    teacher.weight.data[3] = -teacher.weight.data[1]
    boxes = torch.tensor([[3.0, 2, 7, 8], [3, 2, 7, 5], [0, 0, 10, 10], [0, 0, 3, 3]]) * 16
    output = teacher(
        {"patches": normalised_patches({"map": patches}, ["map"] * 2), "attention": -patches[:, :1]}, boxes, None
    )
    assert output.image_scores.round().tolist() == [0, 1, 0]
    assert output.box_scores[0, 1] > 2 * output.box_scores[1:, 1].max()


@torch.no_grad()
def test_cached_features_give_what_the_model_computes(data):
    cfg = laptop_cfg(data["boicr"])
    model = make_model(cfg).eval()
    (cached,) = make_inputs(cfg, model, 1, is_train=False)
    fresh = make_mapper(cfg, model, False).map_image(cached["file_name"], {})
    assert "image" not in cached
    assert "features" not in fresh
    ours, theirs = (wrapped(cfg, model)([inputs])[0]["instances"] for inputs in (cached, fresh))
    assert_near(ours.scores, theirs.scores)
    assert_near(ours.pred_boxes.tensor, theirs.pred_boxes.tensor)


def test_a_run_with_corrected_tags_skips_the_backbone(toys, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WEAK_D2_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("boicr_d2.data.feature_mapper.BYTES_WORTH_A_NOTE", 0)
    assert run_cli("boicr", "train", toys / "tags.csv", "-o", tmp_path / "first", "--config", TINY_LAPTOP["boicr"]) == 0
    assert "will take about" in capsys.readouterr().err
    assert Detector.load(tmp_path / "first", "BOICR.KEEP_SCORE", "0")(toys / "001.png")["detections"]
    copy = shutil.copytree(toys, tmp_path / "copy")
    (copy / "tags.csv").write_text((toys / "tags.csv").read_text().replace("star", "sun"))
    monkeypatch.setattr(FrozenViT, "forward", pytest.fail)
    options = "--config", TINY_LAPTOP["boicr"], "WEAK.GALLERY_SIZE", 0
    assert run_cli("boicr", "train", copy / "tags.csv", "-o", tmp_path / "second", *options) == 0


def test_other_weights_get_another_cache(data):
    cfg = laptop_cfg(data["boicr"])
    first, second = make_model(cfg), make_model(cfg)
    second.backbone.network.norm.bias.data += 1
    assert make_mapper(cfg, first, True).cache.folder != make_mapper(cfg, second, True).cache.folder


def test_a_backbone_that_learns_is_not_cached(data):
    cfg = make_cfg("boicr", data["boicr"], {"BOICR.CACHE_FEATURES": True})
    with pytest.raises(UserError, match="frozen"):
        make_mapper(cfg, make_model(cfg), True)


@pytest.mark.parametrize(("epochs", "steps"), [(5, 500), (1000, 1500), (10**6, 10_000)])
def test_the_schedule_follows_the_data_within_bounds(data, epochs, steps):
    cfg = make_cfg("boicr", config="boicr_dinov2_s")
    cfg.SOLVER.EPOCHS, cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = epochs, (str(data["boicr"]),), ()
    register_data(cfg)
    assert steps == cfg.SOLVER.MAX_ITER


def test_the_default_detector_localises(tmp_path, capsys):
    """The shipped recipe on the pretrained DINOv2, with fewer pixels and steps."""
    write_toys(tmp_path / "train", 60, seed=1, width=224)
    write_toys(tmp_path / "test", 20, seed=2, width=224)
    quick = "INPUT.MAX_SIZE_TEST", 224, "SOLVER.MAX_ITER", 100, "WEAK.GALLERY_SIZE", 0, "WEAK.HOLD_OUT", 0
    assert run_cli("boicr", "train", tmp_path / "train/tags.csv", "-o", tmp_path / "run", *quick) == 0
    assert run_cli("boicr", "eval", tmp_path / "run", tmp_path / "test/boxes.json", "--json") == 0
    figures = json.loads(capsys.readouterr().out)
    assert figures["CorLoc"] > 85
    assert figures["mAP"] > 80
