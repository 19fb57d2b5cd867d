import json
import shutil

import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog, MetadataCatalog
from helpers import TINY, losses_of, make_cfg, make_inputs, make_model, run_cli, words, write_image

from demo.pictures import write_birds
from fdl_d2 import ClassificationEvaluator, Classifier


@pytest.mark.parametrize(("filtration", "least", "most"), [(1, 0.7, 1), (0, 0, 0.4)])
def test_filtration_puts_the_top_region_on_the_mark(tmp_path, filtration, least, most):
    write_birds(tmp_path / "train", 40, seed=1, side=128)
    spots = write_birds(tmp_path / "test", 15, seed=2, side=128)
    settings = {
        # Every anchor is ranked at every step. Only chosen regions are taught, so a few would depend on the seed.
        "FDL.RPN_GRID": 4,
        "FDL.REGIONS": 16,
        "MODEL.ANCHOR_GENERATOR.SIZES": [[128]],
        "MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS": [[1.0]],
        "FDL.MEAN_REGION_LOSS": True,
        "FDL.RESIZE": 64,
        "FDL.REGION_SIZE": 16,
        "FDL.RPN_CHANNELS": 16,
        "FDL.DROPOUT": 0,
        "FDL.LOSS_WEIGHTS.PAIR": filtration,
        "FDL.LOSS_WEIGHTS.POINT": filtration / 10,
        "SOLVER.OPTIMIZER": "AdamW",
        "SOLVER.BASE_LR": 0.002,
        "SOLVER.IMS_PER_BATCH": 6,
        "SOLVER.MAX_ITER": 300,
        "SOLVER.STEPS": [],
        "WEAK.HOLD_OUT": 0,
    }
    assert (
        run_cli("fdl", "train", tmp_path / "train", "-o", tmp_path / "run", "--config", TINY["fdl"], *words(settings))
        == 0
    )
    boxes = np.array([each["parts"][0]["box"] for each in Classifier.load(tmp_path / "run")(list(spots))])
    centres = np.array(list(spots.values()))
    assert least <= ((boxes[:, :2] < centres) & (centres < boxes[:, 2:])).all(1).mean() <= most


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "test_vit", "test_mambaout"])
def test_any_timm_backbone(birds, name):
    cfg = make_cfg("fdl", birds, {"MODEL.TIMM.NAME": name, "MODEL.TIMM.OUTPUT_STRIDE": 0})
    model = make_model(cfg)
    total = sum(losses_of(model, make_inputs(cfg, model, 2, is_train=True)).values())
    total.backward()
    assert total.isfinite()
    assert all(weight.grad is not None for weight in model.parameters() if weight.requires_grad)


@torch.no_grad()
def test_the_whole_image_mode_is_the_object_head_in_one_pass(runs, birds):
    image = {"image": torch.randint(256, (3, 50, 60)).byte()}
    full, quick = Classifier.load(runs["fdl"]).model, Classifier.load(runs["fdl"], "FDL.WHOLE_IMAGE", "True").model
    passes = []
    quick.backbone.register_forward_hook(lambda *_: passes.append(1))
    assert torch.equal(quick([image])[0]["probabilities"], full([image])[0]["heads"]["object"])
    assert len(passes) == 1


@torch.no_grad()
@pytest.mark.parametrize("banner", [0, 20])
def test_part_boxes_are_what_the_network_saw_in_original_pixels(birds, banner):
    cfg = make_cfg("fdl", birds)
    model, seen = make_model(cfg).eval(), []
    model.backbone.register_forward_pre_hook(
        lambda _, given: seen.append(given[0] * model.pixel_std + model.pixel_mean)
    )
    model.proposal_generator.propose = lambda *_: (torch.tensor([[[0.25, 0.5, 0.5, 0.9]] * 4]), torch.zeros(1, 4))
    ys, xs = torch.meshgrid(torch.arange(120.0) + 0.5, torch.arange(200.0) + 0.5, indexing="ij")
    ramps = torch.stack([xs, ys, xs]) * 2  # Each pixel holds its place in an original of twice the size.
    x0, y0, x1, y1 = model([{"image": ramps, "width": 400, "height": 240, "banner": banner}])[0]["part_boxes"][
        0
    ].tolist()
    assert seen[1][0, :2].mean((1, 2)).tolist() == pytest.approx([(x0 + x1) / 2, (y0 + y1) / 2], abs=0.5)
    assert seen[0][0, 1].max() < 240 - banner


def test_the_evaluators_figures():
    box = {"bbox": [0, 0, 50, 100], "bbox_mode": 0}
    records = [
        {"file_name": "", "image_id": i, "annotations": [box | {"category_id": tag}]}
        for i, tag in enumerate([0, 0, 1, 1])
    ]
    DatasetCatalog.register("six birds", lambda: records)
    MetadataCatalog.get("six birds").thing_classes = list("abcdef")
    make_cfg("fdl", "six birds")
    attention = torch.zeros(6, 8, 8)
    attention[0, :, :4] = attention[1, :, 6:] = 1  # Only class a's map is on the bird.
    rows = torch.tensor([[6.0, 5, 4, 3, 2, 1], [1, 6, 5, 4, 3, 2], [6, 5, 4, 3, 2, 1], [6, 5, 4, 3, 2, 1]]) / 21
    shared = {
        "attention": attention,
        "frame": torch.tensor([0.0, 0, 100, 100]),
        "attention_threshold": 0.125,
        "mask_side": 224,
    }
    evaluator = ClassificationEvaluator("six birds")
    evaluator.process(
        DatasetCatalog.get("six birds"), [{"probabilities": row, "heads": {"object": rows[0]}} | shared for row in rows]
    )
    evaluator.evaluate()
    assert evaluator.scores.summary == {"top1": 25, "top5": 75, "top1_object": 50, "GT_known_loc": 50}
    assert [row["top1"] for row in evaluator.scores.per_class.values()] == [50, 0, None, None, None, None]
    assert evaluator.scores.confusions.most_common() == [(("b", "a"), 2), (("a", "b"), 1)]


def test_schedules_in_epochs(birds):
    solver = make_cfg("fdl", birds, {"SOLVER.IMS_PER_BATCH": 4}, "fdl_resnet50").SOLVER
    assert (solver.MAX_ITER, solver.STEPS) == (600, (240, 480))
    assert make_cfg("fdl", birds, {"SOLVER.MAX_ITER": 7}, "fdl_resnet50").SOLVER.MAX_ITER == 7
    assert make_cfg("fdl", birds, {"SOLVER.MAX_ITER": 29}, "fdl_resnet18").SOLVER.WARMUP_ITERS == 2
    assert make_cfg("fdl", birds, {"SOLVER.EPOCHS": 2}).SOLVER.MAX_ITER == 12


def one_class(root):
    write_image(root / "gull/a.jpg")
    return root


def listed_but_missing(root):
    write_image(root / "a.jpg")
    (root / "t.csv").write_text("file,tags\na.jpg,gull\nb.jpg,tern\n")
    return root


def two_tags(root):
    write_image(root / "a.jpg")
    (root / "t.csv").write_text("file,tags\na.jpg,gull;tern\n")
    return root


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (one_class, "'gull' is the only class"),
        (listed_but_missing, "line 3: the image b.jpg is not in"),
        (two_tags, "needs exactly one class, but has gull, tern"),
    ],
)
def test_unfit_data_is_refused_before_training(tmp_path, capsys, make, message):
    assert run_cli("fdl", "check", make(tmp_path / "data")) == 2
    assert run_cli("fdl", "train", tmp_path / "data", "-o", tmp_path / "run", "--config", TINY["fdl"]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_classes_are_matched_by_name(runs, birds, tmp_path, capsys):
    shutil.copytree(birds / "yellow-spot", tmp_path / "Yellow-Spot")
    write_image(tmp_path / "albatross/a.jpg")
    figures = []
    for data in (birds, tmp_path):
        assert run_cli("fdl", "eval", runs["fdl"], data, "--json") == 0
        printed = capsys.readouterr()
        figures.append(json.loads(printed.out))
    assert figures[1]["top1"] == figures[0]["per_class"]["yellow-spot"]["top1"]
    assert "ignored: albatross" in printed.err
