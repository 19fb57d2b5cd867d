"""Files of format version 1, which every later version must open. Never write them again."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import make_cfg, method_object

from weak_d2.model_file import build_with_weights, load_model
from weak_d2.pickles import read_torch_file
from weak_d2.predictor import Predictor
from weak_d2.trainer import Trainer

STORED = Path(__file__).parent / "format_1"
# The files are from the tiny configs with these changes; the checkpoints are from step 2.
SETTINGS = {"MODEL.BACKBONE.FREEZE_AT": 4, "SOLVER.MAX_ITER": 4, "SOLVER.CHECKPOINT_PERIOD": 2}


def best_scores(method, path):
    image = np.zeros((60, 80, 3), np.uint8)
    image[10:40, 20:60] = 200, 40, 30
    prediction = Predictor(method, *load_model(method.add_config, path))(image)
    return [each["score"] for each in prediction.get("top5") or prediction["detections"]][:3]


def test_a_stored_model_predicts_as_it_did(method):
    expected = json.loads((STORED / "scores.json").read_text())[method]
    assert best_scores(method_object(method), STORED / f"{method}.safetensors") == pytest.approx(expected, rel=1e-3)


def test_training_goes_on_from_a_stored_checkpoint(method, data, tmp_path):
    cfg, path = make_cfg(method, data[method], SETTINGS | {"OUTPUT_DIR": tmp_path}), STORED / f"{method}.pth"
    checkpoint = read_torch_file(path)
    model = build_with_weights(cfg, checkpoint["model"], path)
    records = method_object(method).load_records(cfg, cfg.DATASETS.TRAIN[0], is_train=True)
    trainer = Trainer(cfg, method_object(method), model, records, checkpoint)
    assert trainer.start_iter == 2
    assert len(trainer.optimizer.state) == sum(weight.requires_grad for weight in model.parameters())
    trainer.train()
    assert trainer.optimizer.param_groups[0]["lr"] == pytest.approx(cfg.SOLVER.BASE_LR / 10)
