"""No image that is scored was trained on, and a score says what it is of."""

import json
import shutil

import pytest
import torch
from helpers import TINY, TINY_LAPTOP, run_cli, write_image
from PIL import Image
from safetensors.torch import load_file

import train_net
from demo.pictures import write_birds
from weak_d2.data.dataset import open_data


def held_out(folder):
    return {record["image_id"] for record in open_data(f"{folder}#held-out").records}


def read_scores(run):
    (file,) = run.glob("inference/*/scores.json")
    return json.loads(file.read_text())


def test_copies_stay_together_and_more_images_move_none(tmp_path):
    for index in range(60):
        write_image(tmp_path / f"{'ab'[index % 2]}/{index}.png")
    before = held_out(tmp_path)
    assert 4 <= len(before) <= 16
    for index in range(60):
        write_image(tmp_path / f"{'ab'[index % 2]}/new{index}.png")
        shutil.copy(tmp_path / f"{'ab'[index % 2]}/{index}.png", tmp_path / f"{'ab'[index % 2]}/{index}.copy.png")
    after = {name for name in held_out(tmp_path) if "new" not in name}
    assert after == before | {name.replace(".png", ".copy.png") for name in before}


def test_a_class_never_loses_its_last_image(tmp_path):
    for index in range(40):
        write_image(tmp_path / f"data/class{index // 2}/{index}.png")
    kept = open_data(f"{tmp_path}/data#kept")
    assert len(kept.records) < 40
    assert len(kept.tagged_classes()) == 20


@pytest.fixture
def split_birds(birds, tmp_path):
    shutil.copytree(birds, tmp_path / "data/train")
    write_birds(tmp_path / "data/val", 2, seed=5, side=72)
    return tmp_path / "data"


def test_copies_of_training_images_are_not_scored(split_birds, tmp_path, capsys):
    shutil.copy(split_birds / "train/red-spot/000.png", split_birds / "val/red-spot/copy.png")
    Image.open(split_birds / "train/red-spot/001.png").resize((144, 144)).save(split_birds / "val/red-spot/again.jpg")
    assert run_cli("fdl", "check", split_birds) == 0
    assert "training also has a copy of 2 images" in capsys.readouterr().out
    assert run_cli("fdl", "train", split_birds, "-o", tmp_path / "run", "--config", TINY["fdl"]) == 0
    (answers,) = (tmp_path / "run").glob("inference/*/answers.json")
    assert len(json.loads(answers.read_text())) == 6
    assert "copies of training images: 2" in read_scores(tmp_path / "run")["note"]


def test_the_training_set_is_no_validation_set_but_can_be_scored_on_purpose(birds, tmp_path, capsys):
    assert run_cli("fdl", "train", birds, "--val", birds, "-o", tmp_path / "a", "--config", TINY["fdl"]) == 0
    assert "is not scored on" in capsys.readouterr().err
    assert not (tmp_path / "a/inference").exists()
    both = ["DATASETS.TRAIN", str(birds), "DATASETS.TEST", str(birds), "OUTPUT_DIR", str(tmp_path / "b")]
    assert train_net.main(["--config-file", str(TINY["fdl"]), *both]) == 0
    assert read_scores(tmp_path / "b")["note"] == "The model was trained on 12 of these 12 images."
    capsys.readouterr()
    assert run_cli("fdl", "eval", tmp_path / "a", birds, "--json") == 0
    assert "trained on 12 of these 12" in json.loads(capsys.readouterr().out)["note"]


def test_a_class_without_training_images_neither_blocks_nor_counts(split_birds, method, tmp_path):
    write_image(split_birds / "val/skua/a.jpg")
    (split_birds / "train/auk").mkdir()
    assert run_cli(method, "check", split_birds) == 0
    assert run_cli(method, "train", split_birds, "-o", tmp_path / "run", "--config", TINY[method]) == 0
    assert list(read_scores(tmp_path / "run")["per_class"]) == ["blue-spot", "red-spot", "yellow-spot"]


def test_a_class_on_every_image_has_no_image_ap(runs, toys, tmp_path, capsys):
    table = shutil.copytree(toys, tmp_path / "toys") / "tags.csv"
    table.write_text(table.read_text().replace(".png,", ".png,ball;"))
    assert run_cli("boicr", "eval", runs["boicr"], table, "--json") == 0
    figures = json.loads(capsys.readouterr().out)
    ball, crate, star = (row["image_AP"] for row in figures["per_class"].values())
    assert (ball, figures["image_mAP"]) == (None, pytest.approx((crate + star) / 2))


def test_the_laptop_recipes_keep_a_model_of_all_the_images(data, method, tmp_path, capsys):
    train = ["train", data[method], "--config", TINY_LAPTOP[method], "-o"]
    assert run_cli(method, *train, tmp_path / "run") == 0
    assert run_cli(method, *train, tmp_path / "run", "--resume") == 0
    assert run_cli(method, *train, tmp_path / "all", "WEAK.HOLD_OUT", 0) == 0
    kept, whole = (load_file(tmp_path / name / "model.safetensors") for name in ("run", "all"))
    torch.testing.assert_close(kept, whole, rtol=0, atol=0)
    scores = read_scores(tmp_path / "run")
    assert "without-held-out/model.safetensors" in scores["note"]
    assert "without-held-out/model.safetensors" in (tmp_path / "run/report.html").read_text()
    capsys.readouterr()
    assert run_cli(method, "eval", tmp_path / "run/without-held-out", f"{data[method]}#held-out", "--json") == 0
    assert json.loads(capsys.readouterr().out) == scores | {"note": ""}


def test_a_score_owns_up_to_what_the_starting_weights_saw(runs, birds, tmp_path, capsys):
    options = "--config", TINY["fdl"], "MODEL.WEIGHTS", runs["fdl"]
    assert run_cli("fdl", "eval", runs["fdl"], birds, "--json") == 0
    before = json.loads(capsys.readouterr().out)["note"]
    (tmp_path / "data").mkdir()
    write_birds(tmp_path / "data", 3, seed=9, side=64)
    assert run_cli("fdl", "train", tmp_path / "data", "--val", birds, "-o", tmp_path / "run", *options) == 0
    assert read_scores(tmp_path / "run")["note"] == before != ""
    capsys.readouterr()
    assert run_cli("fdl", "eval", tmp_path / "run", birds, "--json") == 0
    assert json.loads(capsys.readouterr().out)["note"] == before
