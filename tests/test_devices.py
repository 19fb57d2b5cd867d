"""Each kind of recipe in bfloat16, and on a GPU where there is one."""

import json

import pytest
import torch
from helpers import (
    RECIPES,
    assert_near,
    losses_of,
    make_cfg,
    make_inputs,
    make_model,
    method_object,
    run_cli,
    small_recipe,
    words,
    wrapped,
)

from weak_d2.engine.inference import Inference

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture(params=RECIPES)
def recipe(request):
    """Its config, its method and small settings."""
    return request.param, *small_recipe(request.param)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_bfloat16_trains_with_float32_losses_and_predicts(recipe, data, device):
    config, method, settings = recipe
    cfg = make_cfg(method, data[method], settings | {"MODEL.DEVICE": device, "WEAK.PRECISION": "bfloat16"}, config)
    model = make_model(cfg)
    inputs = make_inputs(cfg, model, 2, is_train=True)
    with torch.autocast(device, torch.bfloat16):
        losses = losses_of(wrapped(cfg, model), inputs)
    assert all(loss.dtype == torch.float32 and loss.isfinite() for loss in losses.values())
    sum(losses.values()).backward()
    (output,) = Inference(cfg, model.eval())(make_inputs(cfg, model, 1, is_train=False))
    assert method_object(method).describe(cfg, output, 96, 72).keys() & {"detections", "label"}


@needs_gpu
def test_the_gpu_computes_the_losses_of_the_cpu(recipe, data, monkeypatch):
    config, method, settings = recipe
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    settings |= {"WEAK.PRECISION": "float32", {"boicr": "BOICR.DROPOUT", "fdl": "FDL.DROPOUT"}[method]: 0}
    if config == "boicr/student":
        settings["BOICR.STUDENT.DROPOUT"] = 0
    if config == "boicr/fast_rcnn":
        settings["MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE"] = 4096  # All, since each device samples in its own way.
    cfg = make_cfg(method, data[method], settings, config)
    model = make_model(cfg)
    inputs = make_inputs(cfg, model, 2, is_train=True)
    on_cpu, on_gpu = (losses_of(wrapped(cfg, model.to(device)), inputs) for device in ("cpu", "cuda"))
    assert_near(torch.stack([*on_gpu.values()]).cpu(), torch.stack([*on_cpu.values()]), 1e-3)


@needs_gpu
def test_a_model_trained_on_the_gpu_serves_both_devices(recipe, data, tmp_path, capsys):
    config, method, settings = recipe
    settings |= {"MODEL.DEVICE": "cuda", "SOLVER.MAX_ITER": 3, "SOLVER.IMS_PER_BATCH": 2, "VIS_PERIOD": 2}
    train = [method, "train", data[method], "-o", tmp_path / "run", "--config", config, *words(settings)]
    train += ["--boxes", data[method]] * (config == "boicr/student")
    assert run_cli(*train) == run_cli(*train, "--resume") == 0
    for device in ("cuda", "cpu"):
        capsys.readouterr()
        assert run_cli(method, "eval", tmp_path / "run", data[method], "--json", "MODEL.DEVICE", device) == 0
        assert len(json.loads(capsys.readouterr().out)["per_class"]) == 3
    if method == "boicr":
        assert run_cli(method, "label", tmp_path / "run", data[method], "-o", tmp_path / "labels") == 0
