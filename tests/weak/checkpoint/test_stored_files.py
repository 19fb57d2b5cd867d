"""Files of format version 1, which every later version must open. Never write them again.

recipes.tar.xz has, for each kind of shipped recipe on a thin network: the command, a run that stopped after 8 of
its 12 steps, and the model that it ended with, with its predictions.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_near, make_cfg, run_cli
from safetensors.torch import load_file

import train_net
from boicr_d2 import Detector
from fdl_d2 import Classifier
from weak_d2 import Trainer

STORED = Path(__file__).parent / "format_1"
PREDICTORS = {"boicr": Detector, "fdl": Classifier}
RECIPES = ["boicr_dinov2_s", "boicr_dinov2_b", "boicr_vgg16", "fdl_dinov2_s", "fdl_resnet50"]


@pytest.fixture(params=RECIPES)
def recipe(request, tmp_path, monkeypatch):
    shutil.unpack_archive(STORED / "recipes.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)
    return request.param, request.param.partition("_")[0], json.loads(Path("expected.json").read_text())[request.param]


def assert_alike(actual, expected, key=""):
    if isinstance(expected, dict):
        assert actual.keys() >= expected.keys()
        for name, value in expected.items():
            assert_alike(actual[name], value, name)
    elif isinstance(expected, list):
        # Later detections nearly tie, and OpenCV 5 finds a proposal or two that OpenCV 4 did not.
        count = 3 if key == "detections" else None
        for pair in zip(actual[:count], expected[:count], strict=True):
            assert_alike(*pair, key)
    elif isinstance(expected, str):
        assert actual == expected
    else:
        rounding = {"box": 0.11, "object_box": 0.3, "attention": 0.011}.get(key, 1e-6)
        assert actual == pytest.approx(expected, rel=2e-3, abs=rounding)


def test_a_stored_recipe_predicts_as_it_did(recipe):
    name, method, stored = recipe
    predictor = PREDICTORS[method].load(f"{name}/model.safetensors")
    predictions = predictor([each["file"] for each in stored["predictions"]])
    assert_alike(predictions, stored["predictions"])
    if name.startswith("boicr_dinov2"):
        assert_alike(predictions[0]["detections"], stored["predictions"][0]["detections"], "all")


def test_a_stopped_run_ends_as_it_would_have(recipe, capsys):
    name, method, stored = recipe
    for first_step in (8, 12):
        assert run_cli(method, *stored["command"], "--resume") == 0
        assert f"Resuming after step {first_step}." in capsys.readouterr().err
    ours, theirs = load_file(f"{name}/run/model.safetensors"), load_file(f"{name}/model.safetensors")
    before = torch.load(f"{name}/run/checkpoint_000000008.pth")["model"]
    assert ours.keys() == theirs.keys()
    moves = [
        torch.cat([(end[key] - before[key]).flatten() for key in theirs if "whitening" not in key])
        for end in (ours, theirs)
    ]
    assert (moves[0] - moves[1]).norm() < 0.02 * moves[1].norm()
    assert run_cli(method, *stored["command"], "--resume", "SOLVER.MOMENTUM", 0.5) == 2


@pytest.mark.parametrize("recipe", ["boicr_vgg16"], indirect=True)
def test_a_stopped_run_resumes_though_its_config_now_has_another_threshold(recipe):
    Path("changed.yaml").write_text(f"_BASE_: {recipe[0]}/run/config.yaml\nBOICR:\n  KEEP_SCORE: 0.03\n")
    assert train_net.main(["--config-file", "changed.yaml", "--resume"]) == 0


def test_a_stored_runs_own_config_file_resumes_and_scores(recipe):
    command = ["--config-file", f"{recipe[0]}/run/config.yaml"]
    assert train_net.main([*command, "--resume"]) == 0
    assert train_net.main([*command, "--eval-only"]) == 0


def test_a_stored_model_of_a_tiny_config_predicts_as_it_did(method):
    image = np.zeros((60, 80, 3), np.uint8)
    image[10:40, 20:60] = 200, 40, 30
    prediction = PREDICTORS[method].load(STORED / f"{method}.safetensors")(image)
    scores = [each["score"] for each in prediction.get("top5") or prediction["detections"]][:3]
    assert_near(scores, json.loads((STORED / "scores.json").read_text())[method], 1e-3)


def test_the_trainer_goes_on_from_a_stored_checkpoint(method, data, tmp_path):
    cfg = make_cfg(method, data[method], {"MODEL.BACKBONE.FREEZE_AT": 4, "OUTPUT_DIR": tmp_path})
    shutil.copy(STORED / f"{method}.pth", tmp_path / "checkpoint_000000002.pth")
    trainer = Trainer(cfg)
    trainer.resume_or_load()
    assert trainer.start_iter == 2
    assert len(trainer.optimizer.state) == sum(weight.requires_grad for weight in trainer.model.parameters())
    trainer.train()
    assert trainer.optimizer.param_groups[0]["lr"] == pytest.approx(cfg.SOLVER.BASE_LR / 10)
