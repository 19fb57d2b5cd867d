"""Each equation against a plain loop, and against NTS-Net's outputs."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from detectron2.layers import ShapeSpec
from helpers import assert_near, losses_of, make_cfg, make_inputs, make_model, reference
from torchvision.ops import box_iou, nms

from fdl_d2.modeling import losses
from fdl_d2.modeling.attention import grad_cam, object_box
from fdl_d2.modeling.regions import crop_regions, select_regions
from fdl_d2.modeling.rpn import DiscriminativeRPN

N, M, C = 3, 4, 5


def paper_rpn(config="fdl_resnet50"):
    return DiscriminativeRPN(make_cfg("fdl", config=config), {"features": ShapeSpec(channels=4, stride=32)})


def test_anchors_selection_and_pair_loss_are_nts_nets():
    golden = {key: torch.from_numpy(value) for key, value in np.load(reference("golden/fdl_regions.npz")).items()}
    rpn = paper_rpn("fdl/nts_anchors")
    assert_near(rpn.anchors * 448, golden["anchors"], 1e-6)
    selected = select_regions(golden["scores"], rpn.overlapping, 6)
    assert torch.equal(selected, golden["selected"])
    assert_near(
        losses.pair_loss(golden["scores"].gather(1, selected), golden["true_class_probability"]), golden["pair_loss"]
    )


def test_selection_is_greedy_nms():
    rpn = paper_rpn()
    scores = torch.randn(20, len(rpn.anchors))
    chosen = select_regions(scores, rpn.overlapping, 6)
    assert len(rpn.anchors) == 3 * (14**2 + 7**2 + 4**2)
    for row, picks in zip(scores, chosen, strict=True):
        assert torch.equal(picks, nms(rpn.anchors, row, 0.25 - 1e-5)[:6])
        assert box_iou(rpn.anchors[picks], rpn.anchors[picks]).triu(1).max() <= 0.25


def test_each_anchor_is_scored_from_the_features_beneath_it():
    rpn, features = paper_rpn(), torch.randn(1, 4, 14, 14, requires_grad=False)
    changed = features.clone()
    changed[:, :, 2, 11] += 50
    finest = 3 * 14 * 14
    moved = (rpn.score_anchors(changed) != rpn.score_anchors(features))[0, :finest]
    centres = (rpn.anchors[:finest, :2] + rpn.anchors[:finest, 2:])[moved] / 2 * 14
    assert centres.mean(0).tolist() == pytest.approx([11.5, 2.5], abs=0.3)


def test_crops_come_from_the_zero_padded_image():
    images = torch.randn(2, 3, 40, 50)
    boxes = torch.tensor([[[-8, 4, 16, 28], [10, 10, 22, 22]], [[30, 20, 54, 44], [0, 0, 48, 36]]])
    crops = crop_regions(images, boxes.float(), 12).unflatten(0, (2, 2))
    padded = F.pad(images, (10, 10, 10, 10))
    for n, m in np.ndindex(2, 2):
        x0, y0, x1, y1 = boxes[n, m] + 10
        assert_near(crops[n, m], F.interpolate(padded[None, n, :, y0:y1, x0:x1], 12, mode="bilinear")[0])


def test_ensemble():
    whole, regions, joint = torch.rand(N, C), torch.rand(N, M, C), torch.rand(N, C)
    expected = [(joint[n] + whole[n] + sum(regions[n, k] for k in range(M))) / (M + 2) for n in range(N)]
    assert_near(losses.ensemble(whole, regions, joint), torch.stack(expected))


def test_filtration():
    scores, logits, labels = torch.randn(N, M), torch.randn(N, M, C), torch.tensor([4, 0, 2])
    logits[0, 1] = logits[0, 0]  # A tie makes no pair.
    p = losses.true_class_probability(logits, labels)
    assert_near(p, [[logits[n, m].softmax(0)[labels[n]] for m in range(M)] for n in range(N)])
    pairs = sum(max(1 - (scores[n, j] - scores[n, i]), 0) for n, i, j in np.ndindex(N, M, M) if p[n, i] < p[n, j])
    assert_near(losses.pair_loss(scores, p), pairs / N)
    assert_near(losses.point_loss(scores, p), sum(abs(scores[n, m] - p[n, m]) for n, m in np.ndindex(N, M)) / N)


def test_distillation_and_region_classification():
    whole, regions, labels = torch.randn(N, C) * 9, torch.randn(N, M, C) * 9, torch.tensor([4, 0, 2])

    def soft(logits, j, temperature):
        return math.exp(logits[j] / temperature) / sum(math.exp(z / temperature) for z in logits)

    total = sum(-soft(whole[n], j, 10) * math.log(soft(regions[n, m], j, 10)) for n, m, j in np.ndindex(N, M, C))
    assert_near(losses.distillation_loss(whole, regions, 10), total / N)
    total = sum(-math.log(soft(regions[n, m], labels[n], 1)) for n, m in np.ndindex(N, M))
    assert_near(losses.region_loss(regions, labels), total / N)


@pytest.mark.parametrize(
    ("loss", "trained"),
    [
        ("object", {"backbone", "object_head"}),
        ("regions", {"backbone", "region_head"}),
        ("concatenation", {"backbone", "concatenation_head"}),
        ("distillation", {"backbone", "region_head"}),
        ("pair", {"proposal_generator"}),
        ("point", {"proposal_generator"}),
    ],
)
def test_each_loss_has_its_weight_and_trains_only_its_parts(birds, loss, trained):
    values = []
    for weight in (1, 3):
        cfg = make_cfg("fdl", birds, {f"FDL.LOSS_WEIGHTS.{loss.upper()}": weight})
        model = make_model(cfg)
        values.append(losses_of(model, make_inputs(cfg, model, 2, is_train=True))[f"loss_{loss}"])
    assert_near(values[1], 3 * values[0])
    values[1].backward()
    assert {name.partition(".")[0] for name, weight in model.named_parameters() if weight.grad is not None} == trained


def test_the_concatenation_is_the_object_then_the_top_regions(birds):
    cfg = make_cfg("fdl", birds, {"FDL.DROPOUT": 0, "FDL.TOP_REGIONS": 2})
    model, seen = make_model(cfg), {}
    for name in ("object_head", "region_head", "concatenation_head"):
        model.get_submodule(name).register_forward_pre_hook(lambda _, given, name=name: seen.update({name: given[0]}))
    losses_of(model, make_inputs(cfg, model, 2, is_train=True))
    assert seen["region_head"].shape[:2] == (2, 6)
    assert torch.equal(
        seen["concatenation_head"], torch.cat([seen["object_head"], *seen["region_head"][:, :2].unbind(1)], 1)
    )


def test_the_region_loss_can_be_a_mean(birds):
    values = []
    for mean in (False, True):
        cfg = make_cfg("fdl", birds, {"FDL.MEAN_REGION_LOSS": mean})
        model = make_model(cfg)
        values.append(losses_of(model, make_inputs(cfg, model, 2, is_train=True))["loss_regions"])
    assert_near(values[0], 6 * values[1])


def test_grad_cam_is_the_gradient_weighted_map():
    features, head = torch.randn(1, 6, 4, 5, requires_grad=True), torch.nn.Linear(6, C)
    (gradient,) = torch.autograd.grad(head(features.mean((2, 3)))[0, 3], features)
    expected = (gradient.mean((2, 3), keepdim=True) * features).sum(1).relu()
    assert_near(grad_cam({"features": features}, head.weight)[:, 3], expected * 20)


def test_the_object_box_encloses_the_whole_mask_in_original_pixels():
    attention = torch.zeros(224, 224)
    attention[56, 28], attention[167, 111], attention[220, 220] = 8, 1.1, 0.9
    assert object_box(attention, torch.tensor([100.0, 10, 500, 210]), 0.125, 224).tolist() == [150, 60, 300, 160]
