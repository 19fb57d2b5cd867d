"""An exported file, read by OpenCV, gives what `predict` gives."""

import json

import cv2
import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from helpers import ROOT, assert_near, examples, make_cfg, make_model, run_cli, shrunk, write, write_image
from PIL import Image

from boicr_d2 import Detector
from fdl_d2 import Classifier
from weak_d2.checkpoint.model_file import save_model
from weak_d2.ops.resampling import PlainResizing, resize_pixels
from weak_d2.ops.sizes import rounded_ratio

SIZES = [(96, 72), (56, 196), (196, 196), (320, 180), (9, 5)]


def export(method, config, settings, data, folder):
    """A model whose random weights are large enough to tell images apart."""
    cfg = make_cfg(
        method, data[method], shrunk(config) | {"INPUT.READ_SIDE": 250, "WEAK.PRECISION": "float32"} | settings, config
    )
    cfg.OUTPUT_DIR, model = str(folder), make_model(cfg)
    for weight in model.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    save_model(model, cfg, set())
    file = folder / "model.onnx"
    assert run_cli(method, "export", folder, "-o", file) == 0
    assert json.loads({each.key: each.value for each in onnx.load(file).metadata_props}["classes"]) == cfg.WEAK.CLASSES
    assert bytes(ROOT) not in file.read_bytes()
    return cv2.dnn.readNetFromONNX(str(file))


def images(folder):
    return [np.asarray(Image.open(write_image(folder / "a.png", (8, 8))).resize(size)) for size in SIZES]


def forward(network, image, names):
    network.setInput(cv2.Mat(image, wrap_channels=False), "image")
    return network.forward(names)


def test_the_student_with_tiles(data, tmp_path, monkeypatch):
    settings = {"MODEL.TIMM.NAME": "vit_thin", "INPUT.MAX_SIZE_TEST": 196, "BOICR.STUDENT.TILE_PATCHES": 12}
    network = export("boicr", "boicr/student", settings | {"BOICR.KEEP_SCORE": 0.02}, data, tmp_path)
    detector = Detector.load(tmp_path)
    for image in images(tmp_path):
        boxes, scores, labels = forward(network, image, ["boxes", "scores", "labels"])
        expected = detector(image)["detections"]
        if 196 not in image.shape:  # Resizing rounds a few pixels otherwise, which reorders near ties.
            boxes, scores, labels, expected = boxes[:2], scores[:2], labels[:2], expected[:2]
        assert [detector.classes[label] for label in labels] == [each["label"] for each in expected] != []
        assert_near(scores, [each["score"] for each in expected], 0.01)
        assert_near(boxes, [each["box"] for each in expected], 0.01)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").rename("detector.onnx")
    best = detector(write_image(tmp_path / "photo.jpg", (196, 140)))["detections"][0]
    exec(examples("docs/predicting.md", "python")[0], found := {})
    assert_near(found["boxes"][0], best["box"], 0.01)


@pytest.mark.parametrize(("config", "backbone"), [("fdl_dinov2_s", "vit_thin"), ("fdl_resnet50", "resnet_thin")])
def test_the_classifiers(config, backbone, data, tmp_path):
    network = export("fdl", config, {"MODEL.TIMM.NAME": backbone}, data, tmp_path)
    classifier, given = Classifier.load(tmp_path), images(tmp_path)
    given[1] = 255 - given[1]
    expected = [
        [{e["label"]: e["score"] for e in each["top5"]}[n] for n in classifier.classes] for each in classifier(given)
    ]
    assert np.ptp(expected, axis=0).max() > 1e-3
    assert_near(np.stack([forward(network, image, ["scores"])[0] for image in given]), expected, 5e-4)


def test_a_teacher_is_refused_with_the_way_out_and_no_file_is_lost(runs, tmp_path, capsys):
    assert run_cli("boicr", "export", runs["boicr"], "-o", tmp_path / "a.onnx") == 2
    assert "Only a student exports" in capsys.readouterr().err
    assert not (tmp_path / "a.onnx").exists()
    mine = write(tmp_path / "mine.onnx", "mine")
    assert run_cli("fdl", "export", runs["fdl"], "-o", mine) == 2
    assert mine.read_text() == "mine"


def test_resampling_is_pillows_and_torchs():
    random = np.random.default_rng(0)
    for _ in range(30):
        old, new = random.integers(2, 60, (2, 2)).tolist()
        image = random.integers(256, size=(*old, 3), dtype=np.uint8)
        pillows = np.asarray(Image.fromarray(image).resize(new[::-1], Image.Resampling.BILINEAR))
        assert np.abs(resize_pixels(torch.tensor(image).float(), new).numpy() - pillows).max() <= 1
        for mode in ("bilinear", "bicubic"):
            maps = torch.rand(1, 2, *old)
            with PlainResizing():
                ours = F.interpolate(maps, new, mode=mode, antialias=True)
            assert_near(ours, F.interpolate(maps, new, mode=mode, antialias=True))


def test_ratios_round_as_python_does():
    assert all(rounded_ratio(a, b) == round(a / b) for a in range(60) for b in range(1, 20))
