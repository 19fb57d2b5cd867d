"""The parts of FDL's laptop recipe, on a tiny random ViT."""

import pytest
import torch
from helpers import TINY_LAPTOP, assert_near, losses_of, make_cfg, make_inputs, make_model

from fdl_d2.modeling.attention import foreground, object_box
from fdl_d2.modeling.whitening import Whitening
from weak_d2 import UserError


@pytest.fixture
def cfg(birds):
    return make_cfg("fdl", birds, config=TINY_LAPTOP["fdl"])


def test_whitening_in_batches_is_the_shrunk_within_class_whitening():
    labels = torch.arange(40) % 3
    vectors = torch.randn(40, 2, 5) @ torch.randn(5, 5) + labels[:, None, None]
    whitening = Whitening(5, 4)
    for batch in zip(vectors.split(7), labels.split(7), strict=True):
        whitening.observe(*batch)
    within = torch.cat([(vectors[labels == c] - vectors[labels == c].mean((0, 1))).flatten(0, 1) for c in range(3)])
    covariance = within.T @ within / len(within)
    shrunk = covariance + covariance.diagonal().mean() * torch.eye(5)
    assert_near(whitening.projection @ shrunk @ whitening.projection, torch.eye(5))
    assert whitening(vectors).mean((0, 1)).abs().max() < 1e-5


def test_whitening_is_bounded_before_any_class_repeats():
    whitening, vectors = Whitening(5, 4), torch.randn(3, 1, 5)
    whitening.observe(vectors, torch.arange(3))
    assert whitening(vectors).abs().max() < 20


def test_only_training_moves_the_whitening(cfg):
    model = make_model(cfg)
    losses_of(model, make_inputs(cfg, model, 2, is_train=True))
    model.eval()(make_inputs(cfg, model, 2, is_train=False))
    assert model.whitening.counts.sum() == 2 * (1 + cfg.FDL.REGIONS)


def test_an_untrained_rpn_starts_where_the_backbone_attends(cfg):
    attention = torch.zeros(1, 1, 16, 16)
    attention[..., 2:5, 10:13] = 1
    features = {"features": torch.zeros(1, 64, 16, 16), "attention": attention}
    boxes, _ = make_model(cfg).proposal_generator.propose(features, 1)
    assert_near(boxes[0, 0].view(2, 2).mean(0), [11.5 / 16, 3.5 / 16], 0.1)


@torch.no_grad()
def test_regions_show_detail_that_the_input_has_lost(cfg):
    model, seen = make_model(cfg).eval(), []
    model.backbone.register_forward_pre_hook(lambda _, given: seen.append(given[0][0, 0]))
    model.proposal_generator.propose = lambda *_: (torch.tensor([[[64, 64, 96, 96]] * 4]) / 448, torch.zeros(1, 4))
    stripes = (torch.arange(448) % 2 * 255).byte().expand(3, 448, 448)
    model([{"image": stripes}])
    assert seen[0].shape == (224, 224)
    assert seen[0].std() < 1e-3 < 0.9 < seen[1].std()


def test_the_foreground_spreads_from_the_attended_patch_to_its_like():
    patches, attention = torch.zeros(1, 2, 10, 10), torch.zeros(1, 1, 10, 10)
    patches[:, 0], patches[:, 1, 2:8, 3:7], attention[..., 2, 3] = 1, 5, 100
    maps = foreground({"features": patches, "attention": attention}, torch.zeros(3, 2))
    assert_near(object_box(maps[0, 2], torch.tensor([0, 0, 100, 100]), 0.5, 224), [30, 20, 70, 80], 0.01)


@pytest.mark.parametrize(
    "setting",
    [{"FDL.WHITEN": True}, {"FDL.CLASS_TOKEN": True}, {"FDL.ATTENTION_PRIOR": 1}, {"FDL.ATTENTION_MAP": "foreground"}],
)
def test_these_parts_are_refused_on_a_cnn(birds, setting):
    with pytest.raises(UserError, match="FrozenViT"):
        make_model(make_cfg("fdl", birds, setting))


def test_grad_cam_goes_through_the_whitening(birds):
    settings = {"FDL.CLASS_TOKEN": False, "FDL.ATTENTION_MAP": "grad_cam", "FDL.DETAIL": 1}
    cfg = make_cfg("fdl", birds, settings, TINY_LAPTOP["fdl"])
    model, seen = make_model(cfg).eval(), []
    torch.nn.init.normal_(model.object_head.weight)
    model.whitening.projection.normal_()
    model.backbone.register_forward_hook(lambda module, images, maps: seen.append(maps["features"]))
    attention = model(make_inputs(cfg, model, 1, is_train=False))[0]["attention"]
    features = seen[0].requires_grad_()
    (gradient,) = torch.autograd.grad(model.object_head(model.whitening(features.mean((2, 3))))[0, 1], features)
    assert_near(attention[1], (gradient.sum((2, 3), keepdim=True) * features).sum(1).relu()[0])
