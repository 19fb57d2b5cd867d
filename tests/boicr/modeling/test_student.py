import numpy as np
import pytest
import torch
from detectron2.layers import ShapeSpec
from detectron2.structures import Boxes, Instances
from helpers import assert_near, random_boxes
from torchvision.ops import generalized_box_iou_loss

from boicr_d2.data.augmentation import Objects, Scene
from boicr_d2.modeling import DenseHead, Selection, Student
from boicr_d2.modeling.detection_model import DetectionModel
from boicr_d2.modeling.losses import giou_loss
from boicr_d2.modeling.student import masks
from boicr_d2.modeling.student.head import DenseOutput
from boicr_d2.modeling.student.losses import dense_losses, shadow_loss
from boicr_d2.modeling.student.masks import PatchMasks, cell_centres
from boicr_d2.modeling.tiles import WithTiles, windows
from weak_d2.engine.muon import Muon


def instances(boxes, classes, weights):
    columns = {
        "gt_classes": torch.tensor(classes, dtype=torch.long),
        "gt_weights": torch.tensor(weights).float(),
    }
    return Instances((70, 70), gt_boxes=Boxes(torch.tensor(boxes).view(-1, 4)), **columns)


def gradients(targets):
    points = cell_centres(10, 10, torch.zeros(1))
    boxes = torch.cat([points - 1.3, points + 1.3], 1).requires_grad_()
    logits = torch.full((100, 2), -3.0, requires_grad=True)
    output = DenseOutput(boxes, logits, boxes, torch.zeros(100, 10), torch.zeros(100, 10))
    sum(dense_losses(output, targets, 7).values()).backward()
    return boxes.grad.abs().sum(1).view(10, 10), logits.grad.view(10, 10, 2)


def test_only_the_points_in_a_box_learn_it_and_one_without_weight_teaches_nothing():
    boxes, logits = gradients(instances([[0.0, 0, 21, 21], [42, 42, 70, 70]], [1, 0], [1, 0]))
    assert (boxes > 0).nonzero().tolist() == [[y, x] for y in range(3) for x in range(3)]
    assert logits[1, 1, 1] < 0 < logits[1, 1, 0]
    assert (logits[6:, 6:, 0] == 0).all()
    assert (logits[6:, 6:, 1] > 0).all()


def test_a_doubtful_box_teaches_a_lower_score():
    sure, doubtful = (gradients(instances([[0.0, 0, 21, 21]], [0], [weight]))[1][1, 1, 0] for weight in (1, 0.02))
    assert sure < 0 < doubtful


def test_a_box_without_its_extent_teaches_the_same_scores_and_no_box():
    targets = instances([[0.0, 0, 21, 21], [42, 42, 70, 70]], [1, 0], [1, 1])
    before = gradients(targets)
    targets.gt_extents = torch.tensor([True, False])
    boxes, logits = gradients(targets)
    assert logits.equal(before[1])
    assert boxes[:3, :3].equal(before[0][:3, :3])
    assert (before[0][6:, 6:].any(), boxes[6:, 6:].any()) == (True, False)


def test_an_image_without_boxes_is_all_background():
    boxes, logits = gradients(instances([], [], []))
    assert (boxes == 0).all()
    assert (logits > 0).all()


def test_a_box_thinner_than_the_grid_is_learnt():
    assert gradients(instances([[13.5, 0, 14.5, 70]], [0], [1]))[0].any()


def test_a_small_box_keeps_its_points_inside_a_large_one():
    _, logits = gradients(instances([[0.0, 0, 70, 70], [28, 28, 49, 49]], [0, 1], [1, 1]))
    assert logits[5, 5, 1] < 0


@torch.no_grad()
def test_a_mask_of_like_patches_gives_their_box_whatever_their_shape():
    layer, tokens = PatchMasks(4, 2), torch.zeros(12, 16, 2)
    tokens[..., 1] = 1
    tokens[2:6, 3] = tokens[5, 3:11] = torch.tensor([1.0, 0])
    for weight in layer.parameters():
        weight.zero_()
    layer.from_tokens.weight[:2] = torch.eye(2)
    layer.log_sharpness += 0.6
    extents = layer(torch.zeros(12, 16, 4), tokens)[1].extents
    assert_near(extents.corners()[5 * 16 + 6], [3, 2, 11, 6], 0.02)


def test_masks_are_the_same_when_memory_holds_only_some(monkeypatch):
    layer, maps = PatchMasks(8, 6), (torch.randn(9, 7, 8), torch.randn(9, 7, 6))
    whole = layer(*maps)[0]
    monkeypatch.setattr(masks, "MOST_PAIRS", 500)
    assert_near(layer(*maps)[0], whole)


def test_a_shadow_is_taught_the_share_of_each_cell_that_its_box_covers():
    logits = torch.zeros(1, 5, requires_grad=True)
    shadow_loss(logits, torch.tensor([[1.5, 3.0]])).backward()
    assert logits.grad.sign().tolist() == [[1, 0, -1, 1, 1]]


class Pooling(torch.nn.AvgPool2d):
    def forward(self, images):
        return {"features": super().forward(images)}


@pytest.mark.parametrize("grid", [(5, 9), (13, 12), (40, 27)])
def test_the_backbones_tiles_join_into_the_whole_map(grid):
    head = DenseHead(in_features=["features"], patches=ShapeSpec(3, stride=4), num_classes=1, width=8, dropout=0)
    parts = {
        "backbone": Pooling(4),
        "head": head,
        "selection": Selection(),
        "pixel_mean": [0] * 3,
        "pixel_std": [1] * 3,
    }
    image = torch.rand(3, 4 * grid[0], 4 * grid[1])
    assert_near(Student(**parts, tile_patches=12).features_of(image)["features"], Pooling(4)(image[None])["features"])


class FindsWhite(DetectionModel):
    """It boxes what is white, if that is ten pixels wide."""

    selection = Selection(score_threshold=0.1)
    losses = detect = None

    def score_view(self, image, proposals=None):
        places = (image[0] > 0.5).nonzero().flip(1)
        box = torch.cat([places.amin(0), places.amax(0) + 1]).float() if len(places) else torch.zeros(4)
        return None, box[None], (box[2] - box[0] >= 10).float().view(1, 1)


@pytest.mark.parametrize("left", range(0, 760, 53))
def test_tiles_find_a_small_object_once_wherever_it_is(left):
    image = torch.zeros(3, 450, 800)
    image[:, 200:230, left : left + 30] = 1
    model = FindsWhite(backbone=None, pixel_mean=[0] * 3, pixel_std=[1] * 3)
    (output,) = WithTiles(model, lambda size: tuple(side * 200 // max(size) for side in size)).eval()(
        [{"image": image}]
    )
    assert_near(output["instances"].pred_boxes.tensor, [[left, 200, left + 30, 230]], 0.015)


def test_an_image_no_larger_than_the_models_is_one_tile():
    assert list(windows((400, 560), 560)) == [(0, 0, 560, 400)]


@pytest.mark.parametrize("seed", range(20))
def test_boxes_follow_their_objects_through_cropping_pasting_and_mirroring(seed):
    random = np.random.RandomState(seed)

    def scene(label, side):
        x0, y0, x1, y1 = box = random_boxes(random, 1, side - 2)[0].round().astype(int) + np.array([0, 0, 1, 1])
        maps = torch.zeros(side, side, 2)
        maps[y0:y1, x0:x1, label] = 1
        return Scene(maps, Objects(box[None].astype(float), np.array([label]), np.ones(1), np.ones(1, bool)))

    varied = scene(0, 30).cropped(20, 0, random).with_pasted(scene(1, 8).cut_round(0), random).mirrored(seed % 2)
    assert 0 in varied.objects.classes
    for corners, label in zip(*varied.objects[:2], strict=True):
        places = varied.maps[..., label].nonzero().flip(1)
        assert corners.tolist() == [*places.amin(0).tolist(), *(places.amax(0) + 1).tolist()]


def test_muon_steps_as_torchs_muon_and_adamw_do():
    start = [torch.randn(40, 64), torch.randn(5)]
    ours, theirs = ([each.clone().requires_grad_() for each in start] for _ in range(2))
    rates = {"lr": 0.01, "weight_decay": 0.1}
    optimizers = [
        Muon(ours, **rates),
        torch.optim.Muon(theirs[:1], momentum=0.9, adjust_lr_fn="match_rms_adamw", **rates),
        torch.optim.AdamW(theirs[1:], **rates),
    ]
    for _ in range(5):
        for own, other in zip(ours, theirs, strict=True):
            own.grad = other.grad = torch.randn_like(own)
        for optimizer in optimizers:
            optimizer.step()
    for before, own, other in zip(start, ours, theirs, strict=True):
        assert_near(own - before, other - before, 0.05)


def test_the_giou_loss_is_torchvisions():
    boxes, wanted = (torch.tensor(random_boxes(np.random.default_rng(seed), 40), requires_grad=True) for seed in (0, 1))
    ours, theirs = (loss(boxes, wanted) for loss in (giou_loss, generalized_box_iou_loss))
    assert_near(ours, theirs)
    assert_near(*(torch.autograd.grad(each.sum(), boxes)[0] for each in (ours, theirs)))
