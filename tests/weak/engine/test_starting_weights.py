"""Training that starts from given weights: a backbone's, or part or all of another model's."""

import json
import pickle
import shutil

import pytest
import timm
import torch
from detectron2.modeling import build_backbone
from helpers import TINY, make_cfg, make_model, run_cli, words, write_image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from boicr_d2 import Detector
from fdl_d2 import Classifier
from weak_d2 import Trainer, UserError, register_data


def start_from(weights, method, data, run, **settings):
    still = {"MODEL.WEIGHTS": weights, "SOLVER.BASE_LR": 0, "SOLVER.MAX_ITER": 1, "WEAK.HOLD_OUT": 0}
    assert run_cli(method, "train", data, "-o", run, "--config", TINY[method], *words(still | settings)) == 0
    return load_file(run / "model.safetensors")


def differing_layers(first, second):
    same = (
        name
        for name in first
        if name in second and first[name].shape == second[name].shape and first[name].equal(second[name])
    )
    return {name.rpartition(".")[0] for name in first.keys() - set(same)}


@pytest.mark.parametrize("renamed", [False, True], ids=["one more", "as many"])
def test_new_classes_are_learnt_and_only_the_class_layers_start_anew(runs, birds, tmp_path, capsys, renamed):
    data = shutil.copytree(birds, tmp_path / "data")
    (data / "red-spot").rename(data / "auk") if renamed else write_image(data / "auk/1.png")
    new = start_from(runs["fdl"], "fdl", data, tmp_path / "run")
    assert "auk" in Classifier.load(tmp_path / "run").classes
    assert differing_layers(new, load_file(runs["fdl"] / "model.safetensors")) == {
        "object_head",
        "region_head",
        "concatenation_head",
    }
    assert "These start anew: concatenation_head" in capsys.readouterr().err


def test_data_with_fewer_classes_keeps_the_models(runs, birds, tmp_path):
    data = shutil.copytree(birds, tmp_path / "data", ignore=shutil.ignore_patterns("blue-spot"))
    assert not differing_layers(
        start_from(runs["fdl"], "fdl", data, tmp_path / "run"), load_file(runs["fdl"] / "model.safetensors")
    )


def test_a_new_part_is_added_to_a_trained_model(runs, data, tmp_path):
    new = start_from(runs["boicr"], "boicr", data["boicr"], tmp_path, **{"BOICR.REGRESS_BOXES": True})
    assert differing_layers(new, load_file(runs["boicr"] / "model.safetensors")) == {"roi_heads.regressor.offsets"}


def test_another_backbones_weights_are_refused(runs, birds, tmp_path, capsys):
    options = "--config", TINY["fdl"], "MODEL.WEIGHTS", runs["fdl"], "MODEL.TIMM.NAME", "test_resnet"
    assert run_cli("fdl", "train", birds, "-o", tmp_path, *options) == 2
    assert "do not fit this config's backbone" in capsys.readouterr().err


def test_a_backbone_of_detectron2s_model_zoo(data, tmp_path):
    resnet = {
        "MODEL.BACKBONE.NAME": "build_resnet_backbone",
        "MODEL.RESNETS.DEPTH": 18,
        "MODEL.RESNETS.RES2_OUT_CHANNELS": 64,
    }
    settings = resnet | {
        "MODEL.ROI_HEADS.IN_FEATURES": ["res4"],
        "OUTPUT_DIR": tmp_path,
        "MODEL.WEIGHTS": tmp_path / "R-18.pkl",
    }
    cfg = make_cfg("boicr", data["boicr"], settings)
    theirs = build_backbone(cfg).state_dict()
    content = {
        "model": {name: each.numpy() for name, each in theirs.items()},
        "__author__": "torchvision",
        "matching_heuristics": True,
    }
    (tmp_path / "R-18.pkl").write_bytes(pickle.dumps(content))
    trainer = Trainer(cfg)
    trainer.resume_or_load()
    torch.testing.assert_close(trainer.model.backbone.state_dict(), theirs)


@pytest.mark.parametrize(
    ("name", "backbone"), [("test_vit", "FrozenViT"), ("test_efficientnet_gn", "build_timm_backbone")]
)
def test_a_timm_file_must_have_the_networks_keys(tmp_path, name, backbone):
    weights = timm.create_model(name).state_dict()
    files = {
        "whole": weights,
        "prefixed": {f"encoder.{key}": value for key, value in weights.items()},
        "part": dict([*weights.items()][5:]),
    }
    for kind, content in files.items():
        save_file(content, file := tmp_path / f"{kind}.safetensors")
        cfg = make_cfg(
            "fdl", None, {"MODEL.TIMM.NAME": name, "MODEL.BACKBONE.NAME": backbone, "MODEL.TIMM.WEIGHTS": file}
        )
        if kind == "whole":
            first = next(iter(make_model(cfg).backbone.state_dict().values()))
            assert torch.equal(first, next(iter(weights.values())))
        else:
            with pytest.raises(UserError, match="do not fit"):
                make_model(cfg)


@pytest.mark.parametrize(
    ("name", "given", "mean"),
    [
        ("vit_small_patch16_224.augreg_in21k", None, 127.5),
        ("resnet50.tv_in1k", None, 123.675),
        ("test_vit", [1.0, 2, 3], 1),
    ],
)
def test_a_backbone_is_fed_its_own_pixel_statistics_unless_others_are_set(birds, name, given, mean):
    cfg = make_cfg(
        "fdl", None, {"MODEL.TIMM.NAME": name} | ({"MODEL.PIXEL_MEAN": given} if given else {}), "fdl_resnet50"
    )
    cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = (str(birds),), ()
    register_data(cfg)
    assert cfg.MODEL.PIXEL_MEAN[0] == mean


def with_settings(run, path, settings):
    with safe_open(run / "model.safetensors", "pt") as file:
        metadata = file.metadata()
    config = json.dumps(json.loads(metadata["config"]) | settings)
    save_file(load_file(run / "model.safetensors"), path, metadata | {"config": config})
    return path


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"MINE.WIDTH": 3}, "unknown config key MINE.WIDTH.*--import"),
        ({"BOICR.TEACHER": "Mine"}, "BOICR.TEACHER is 'Mine'.*--import"),
        ({"MODEL.ROI_HEADS.NAME": "Mine"}, "MODEL.ROI_HEADS.NAME is 'Mine'.*--import"),
        ({"INPUT.MAX_SIZE_TEST": 10**6}, "INPUT.MAX_SIZE_TEST is 1000000, but must be from 0 to 4096"),
        ({"TEST.AUG.MIN_SIZES": [500, 10**6]}, "TEST.AUG.MIN_SIZES is"),
    ],
)
def test_a_model_file_that_asks_for_the_unknown_or_the_huge_is_refused(runs, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        Detector.load(with_settings(runs["boicr"], tmp_path / "model.safetensors", settings))


def test_what_were_constants_come_from_the_model_file(runs, birds, tmp_path):
    image, file = (
        birds / "red-spot/000.png",
        with_settings(runs["fdl"], tmp_path / "model.safetensors", {"FDL.ATTENTION_SIDE": 5}),
    )
    assert [len(Classifier.load(model)(image)["attention"]) for model in (runs["fdl"], file)] == [32, 5]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [("WEAK.CLASSES", "['star', 'crate', 'ball']", "cannot rename"), ("BOICR.KEEP_SCORE", "50", "must be from 0 to 1")],
)
def test_overrides_that_would_falsify_a_models_answers_are_refused(runs, key, value, message):
    with pytest.raises(UserError, match=message):
        Detector.load(runs["boicr"], key, value)
