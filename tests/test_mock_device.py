"""Every kind of recipe on a stand-in for a GPU: no tensors of two devices meet, and a step seldom waits for it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import RECIPES, ROOT, losses_of, make_cfg, make_inputs, make_model, method_object, small_recipe, wrapped

from weak_d2.engine.inference import Inference
from weak_d2.engine.solver import build_clip, build_optimizer

# In a step of two images. FDL's whitening runs on the host. The other recipes have parts that count their boxes.
MOST_WAITS = {"boicr_vgg16": 0, "boicr_dinov2_s": 0, "boicr/student": 0, "fdl_resnet18": 0, "fdl_dinov2_s": 4}


def run_on_mock_device(data):
    from mock_device import DEVICE, FromLists, Watch  # noqa: PLC0415

    for config in RECIPES:
        method, settings = small_recipe(config)
        cfg = make_cfg(method, data[method], settings | {"WEAK.PRECISION": "float32"}, config)
        model = make_model(cfg)
        batch, scored = make_inputs(cfg, model, 2, is_train=True), make_inputs(cfg, model, 1, is_train=False)
        with FromLists(), Watch() as step:
            model.to(DEVICE)
            step.waits.clear()
            sum(losses_of(wrapped(cfg, model), batch).values()).backward()
            if cfg.SOLVER.OPTIMIZER == "Muon":  # The others are torch's own, fused for real devices only.
                build_clip(cfg)(model.parameters())
                build_optimizer(cfg, model).step()
        with FromLists(), Watch():
            method_object(method).describe(cfg, Inference(cfg, model.eval())(scored)[0], 96, 72)
        yield config, step.waits
    with Watch(), pytest.raises(RuntimeError, match="two devices"):
        torch.ones(2).to(DEVICE) + torch.ones(2)
    with Watch() as watch:
        torch.ones(2, device=DEVICE).sum().item()
    assert watch.waits.total() == 1


def test_the_recipes_suit_a_gpu(data):
    program = f"import sys; sys.path[:0] = ['tests']; import {Path(__file__).stem} as test; test.main()"
    done = subprocess.run(
        [sys.executable, "-c", program, *data.values()], cwd=ROOT, capture_output=True, text=True, check=False
    )
    assert not done.returncode, done.stderr[-3000:]
    waits = json.loads(done.stdout)
    assert {config: waits[config] for config, most in MOST_WAITS.items() if sum(waits[config].values()) > most} == {}


def main():
    print(json.dumps(dict(run_on_mock_device(dict(zip(("boicr", "fdl"), sys.argv[1:], strict=True))))))
