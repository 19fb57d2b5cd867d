import json
import shutil

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from helpers import TINY, losses_of, make_cfg, make_inputs, make_model, random_boxes, run_cli, words

from boicr_d2 import BoostedOICRWithTTA
from demo.pictures import write_toys


def test_training_never_sees_a_true_box(toys, tmp_path):
    moved = shutil.copytree(toys, tmp_path / "moved")
    content = json.loads((moved / "boxes.json").read_text())
    for box in content["annotations"]:
        box["bbox"] = [1, 2, 9, 9]
    (moved / "boxes.json").write_text(json.dumps(content))
    losses = []
    for data in (toys / "boxes.json", moved / "boxes.json", toys / "tags.csv"):
        cfg = make_cfg("boicr", data)
        model = make_model(cfg)
        inputs = make_inputs(cfg, model, 4, is_train=True)
        assert not {"annotations", "instances"} & inputs[0].keys()
        losses.append(losses_of(model, inputs))
    assert losses[0] == losses[1] == losses[2]


@pytest.mark.parametrize("proposals", [0, 1, 3])
@pytest.mark.parametrize("tags", [[], [0, 2]])
@pytest.mark.parametrize(("agents", "distillation"), [(0, False), (1, True), (4, False)])
def test_odd_images_and_any_number_of_agents(data, proposals, tags, agents, distillation):
    cfg = make_cfg("boicr", data["boicr"], {"BOICR.AGENTS": agents, "BOICR.DISTILLATION": distillation})
    model = make_model(cfg)
    boxes = Boxes(torch.from_numpy(random_boxes(np.random.default_rng(0), proposals, 39)))
    inputs = [
        {
            "image": torch.randint(256, (3, 40, 50)).byte(),
            "tags": tags,
            "proposals": Instances((40, 50), proposal_boxes=boxes),
        }
    ]
    losses = losses_of(model, inputs, step=3)
    assert len(losses) == 1 + agents + distillation
    assert all(0 < loss < torch.inf for loss in losses.values())
    sum(losses.values()).backward()
    assert all(weight.grad is not None for weight in model.parameters())
    with torch.no_grad():
        assert model.eval()(inputs)[0]["best"].pred_classes.tolist() == [0, 1, 2]


def test_the_paper_predicts_from_ten_views():
    views = BoostedOICRWithTTA(make_cfg("boicr", config="boicr_vgg16"), None).list_views((375, 500))
    assert [(view.size[0], view.mirrored) for view in views] == [
        (s, m) for s in (480, 576, 688, 864, 1200) for m in (False, True)
    ]


@pytest.mark.parametrize("seed", range(5))
def test_boxes_follow_the_image_into_each_view_and_back(seed):
    random = np.random.default_rng(seed)
    size = random.integers(60, 90, 2).tolist()
    box = torch.from_numpy(random_boxes(random, 1, 50)).round() + torch.tensor([0, 0, 6, 6])
    image = torch.zeros(3, *size, dtype=torch.uint8)
    x0, y0, x1, y1 = box[0].long()
    image[:, y0:y1, x0:x1] = 255
    for view in BoostedOICRWithTTA(make_cfg("boicr"), None).list_views(tuple(size)):
        ys, xs = (view.of_image(image)[0] > 127).nonzero().T.numpy()
        assert view.of_boxes(box)[0].tolist() == pytest.approx([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], abs=1)
        torch.testing.assert_close(view.undo(view.of_boxes(box)), box, atol=1e-4, rtol=0)


@torch.no_grad()
def test_scores_are_averaged_over_views_before_nms(data):
    cfg = make_cfg("boicr", data["boicr"])
    model = make_model(cfg).eval()
    (inputs,) = make_inputs(cfg, model, 1, is_train=False)
    boxes = inputs["proposals"].proposal_boxes.tensor
    views = BoostedOICRWithTTA(cfg, model).list_views(tuple(inputs["image"].shape[1:]))
    maps = [model.backbone(model.normalise(view.of_image(inputs["image"]))[None]) for view in views]
    mean = sum(model.roi_heads.score(each, view.of_boxes(boxes))[1] for each, view in zip(maps, views, strict=True)) / 4
    torch.testing.assert_close(BoostedOICRWithTTA(cfg, model)([inputs])[0]["best"].scores, mean.amax(0))


def test_it_learns_to_localise_from_tags(tmp_path, capsys):
    write_toys(tmp_path / "train", 60, seed=1, width=96)
    write_toys(tmp_path / "test", 30, seed=2, width=96)
    settings = {
        "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 200,
        "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": 3,
        "MODEL.ROI_BOX_HEAD.FC_DIM": 64,
        "SOLVER.OPTIMIZER": "AdamW",
        "SOLVER.STEPS": [],
        "WEAK.HOLD_OUT": 0,
    }
    figures = {}
    for run, steps in (("untrained", 1), ("trained", 200)):
        options = ["-o", tmp_path / run, "--config", TINY["boicr"], *words(settings | {"SOLVER.MAX_ITER": steps})]
        assert run_cli("boicr", "train", tmp_path / "train/tags.csv", *options) == 0
        assert run_cli("boicr", "eval", tmp_path / run, tmp_path / "test/boxes.json", "--json") == 0
        figures[run] = json.loads(capsys.readouterr().out)
    assert figures["trained"]["CorLoc"] > max(70, figures["untrained"]["CorLoc"] + 30)
    assert figures["trained"]["mAP"] > 60
