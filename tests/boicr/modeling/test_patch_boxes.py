import pytest
import torch
from helpers import TINY_LAPTOP, assert_near, losses_of, make_cfg, make_inputs, make_model, wrapped

from boicr_d2.modeling.patch_boxes import support
from boicr_d2.modeling.patches import normalised_patches
from boicr_d2.modeling.scenes import Scene, cell_centres, move, point_weights, vary
from weak_d2 import UserError
from weak_d2.engine.loading import check_config

ON = {"BOICR.PATCH_BOXES": True}


@pytest.fixture
def cfg(data):
    return make_cfg("boicr", data["boicr"], ON, TINY_LAPTOP["boicr"])


def one_object():
    """Its patches hold their own coordinates."""
    maps = torch.zeros(20, 30, 1)
    maps[4:16, 2:12] = 1
    return Scene(cell_centres(maps.shape, "cpu"), torch.tensor([[2.0, 4, 12, 16]]), torch.ones(1), maps)


def test_parts_and_groups_lack_support():
    left, right, part, group = [0.0, 0, 4, 8], [4.0, 0, 8, 8], [0, 0, 2, 2], [0, 0, 8, 8]
    named = torch.tensor([left] * 4 + [right] * 4).expand(8, 8, 4)
    maps = torch.stack([torch.ones(8, 8), torch.zeros(8, 8)], dim=2)
    found = support(torch.tensor([left, right, part, group]), named, maps)
    assert_near(found[:, 0], [1, 1, 32 / 8**2 / 4, 1 / 2**2])
    assert not found[:, 1].any()


def test_a_negative_scale_mirrors():
    scene = one_object()
    mirrored = move(scene, *torch.tensor([[-1.0, 1], [30, 0], [30, 20]]))
    assert mirrored.boxes.tolist() == [[18, 4, 28, 16]]
    assert_near(mirrored.patches, scene.patches.flip(1))
    assert_near(mirrored.maps, scene.maps.flip(1))


def test_in_every_variation_a_seed_point_weights_its_objects_patches_and_lies_on_the_grid():
    scenes = [vary(one_object()) for _ in range(60)]
    assert {len(scene.boxes) for scene in scenes} == {1, 2}
    for scene in scenes:
        assert scene.boxes.min() > -1e-4
        assert (scene.boxes[:, 2:] <= torch.tensor(scene.maps.shape[1::-1]) + 0.51).all()
        for box, claimed in zip(scene.boxes, (point_weights(scene) > 0.3).unbind(2), strict=True):
            shown, places = scene.patches[claimed], cell_centres(claimed.shape, "cpu")[claimed]
            assert len(shown)
            assert_near(
                (shown - torch.tensor([7, 10])).abs(),
                (places - box.view(2, 2).mean(0)).abs() * 12 / (box[3] - box[1]),
                1e-3,
            )


def test_patches_learn_to_name_their_seed(cfg):
    part, scene = make_model(cfg).roi_heads.patch_boxes, one_object()
    shown = (torch.cat([scene.patches.sin(), scene.patches / 10, scene.maps], dim=2) * scene.maps) @ torch.randn(5, 64)
    features = normalised_patches({"map": shown.permute(2, 0, 1)[None]}, ["map"] * 2)
    boxes = torch.tensor([[2.0, 4, 12, 16], [2, 4, 7, 10], [0, 0, 30, 20]]) * 16
    untrained = part(features, boxes, scene.maps)[0]
    optimizer = torch.optim.Adam(part.parameters(), 0.001)
    for _ in range(60):
        optimizer.zero_grad()
        part.loss(features, boxes[:1], scene.scores, scene.maps).backward()
        optimizer.step()
    whole, quarter, image = part(features, boxes, scene.maps)
    assert whole > max(untrained, quarter, image) + 0.1


def test_what_overhangs_the_image_does_not_count(cfg):
    features = torch.randn(8, 8, 128)
    boxes = torch.tensor([[0.0, 0, 128, 128], [-40, 0, 128, 200]])
    inside, overhanging = make_model(cfg).roi_heads.patch_boxes(features, boxes, torch.ones(8, 8, 1))
    assert inside > 0
    assert_near(overhanging, inside, 1e-6)


@pytest.mark.parametrize("tags", [[], [0, 2]])
def test_every_weight_gets_a_gradient_and_no_other_part_does(cfg, tags):
    model = make_model(cfg)
    (inputs,) = make_inputs(cfg, model, 1, is_train=True)
    losses_of(wrapped(cfg, model), [inputs | {"tags": tags}])["loss_patch_boxes"].backward()
    for name, weight in model.named_parameters():
        assert (weight.grad is not None) == ("patch_boxes" in name)
    assert model.roi_heads.patch_boxes.projection.weight.grad.any() == bool(tags)


def test_the_two_stream_teacher_is_refused(data):
    with pytest.raises(UserError, match="PatchTeacher"):
        check_config(make_cfg("boicr", data["boicr"], ON))
