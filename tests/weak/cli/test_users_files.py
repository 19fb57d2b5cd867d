"""A command replaces or deletes only what it can prove that it wrote, and goes on where it was stopped."""

import json
import random
import shutil

import pytest
from helpers import TINY, TINY_LAPTOP, contents, run_cli, visible, write, write_image

import train_net
from boicr_d2 import verbs

# The names that the commands write.
NAMES = [
    "run.json", "log.txt", "config.yaml", "metrics.json", "report.html", "model.safetensors", "checkpoint_best.pth",
    ".lock", ".notes.partial", "predictions.json", "pictures/001.jpg", "pictures/holiday.jpg", "proposals.pkl",
    "inference/boxes.json/scores.json", "inference/boxes.json#held-out/scores.json", "data.yaml", "classes.txt",
    "images/default/001.png", "annotations/instances_default.json", "features-0123456789abcdef/notes.txt",
    "pseudo_boxes.json", "sources.json", "teacher/log.txt", "teacher/notes.txt", "001.json", "001.png",
    "predictions.csv", "counts.csv", "crops/ball/001-1.jpg",
    f"holiday-0123456789abcdef/{'a' * 32}.npz",
]  # fmt: skip


@pytest.fixture
def commands(runs, toys, tmp_path, monkeypatch):
    out, data, model = tmp_path / "out", toys / "boxes.json", runs["boicr"]
    train = ["train", data, "-o", out, "--config", TINY["boicr"], "SOLVER.MAX_ITER", 1, "WEAK.GALLERY_SIZE", 0]
    evaluate = ["--config-file", TINY["boicr"], "--eval-only", "DATASETS.TEST", data, "OUTPUT_DIR", out]

    def clear_cache():
        with monkeypatch.context() as patch:
            patch.setenv("WEAK_D2_CACHE", str(out))
            return run_cli("boicr", "cache", "--clear")

    return {
        "train": lambda: run_cli("boicr", *train),
        "resume": lambda: run_cli("boicr", *train, "--resume"),
        "stages": lambda: run_cli(
            "boicr", *train[:5], TINY_LAPTOP["boicr"], *train[6:], "BOICR.STUDENT.FROM_TAGS", True
        ),
        "prelabel": lambda: run_cli("boicr", "predict", model, toys / "001.png", "-o", out, "--format", "labelme"),
        "eval-only": lambda: train_net.main([*map(str, evaluate), "MODEL.WEIGHTS", str(model)]),
        "predict": lambda: run_cli("boicr", "predict", model, toys / "001.png", "-o", out, "--crops"),
        "label": lambda: run_cli("boicr", "label", model, data, "-o", out),
        "propose": lambda: run_cli("boicr", "propose", data, "-o", out / "proposals.pkl"),
        "cache": clear_cache,
    }


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "verb", ["train", "resume", "stages", "eval-only", "predict", "prelabel", "label", "propose", "cache"]
)
def test_no_verb_changes_a_users_file(commands, tmp_path, verb, seed):
    """They stand among an earlier output in half the cases, as plain files or behind links."""
    draw, out = random.Random(f"{verb}{seed}"), tmp_path / "out"
    if seed % 2:
        assert commands["train" if verb == "resume" else verb]() == 0
    ours = [
        path.relative_to(out).as_posix()
        for path in contents(out)
        if path.name[0] != "." and "checkpoint" not in path.name
    ]
    logs = {"log.txt", "metrics.json"} if verb == "resume" and seed % 2 else set()  # A run adds lines to its own.
    theirs = {}
    for name in sorted(
        {*draw.sample(NAMES, draw.choice([1, 3, len(NAMES)])), *draw.sample(sorted(ours), min(2, len(ours)))}
    ):
        path, text = out / name, draw.choice(['{"name": "my run"}', "mine"])
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if name in logs or draw.random() < 0.3:
            path.symlink_to(write(tmp_path / "elsewhere" / name, text))
        theirs[write(path, text)] = text
    assert commands[verb]() in (0, 2)
    assert {path: path.read_text() for path in theirs} == theirs


def test_propose_replaces_its_own_file_and_never_the_table(toys, tmp_path, capsys):
    table = shutil.copytree(toys, tmp_path / "toys") / "tags.csv"
    assert run_cli("boicr", "propose", table, "-o", table) == 2
    assert "cannot tell that it wrote this" in capsys.readouterr().err
    assert table.read_bytes() == (toys / "tags.csv").read_bytes()
    assert [run_cli("boicr", "propose", table, "-o", tmp_path / "p.pkl") for _ in range(2)] == [0, 0]


def test_predict_replaces_all_of_its_earlier_result(runs, birds, tmp_path):
    assert run_cli("fdl", "predict", runs["fdl"], birds, "-o", tmp_path) == 0
    write_image(tmp_path / "pictures/mine.jpg")
    assert run_cli("fdl", "predict", runs["fdl"], birds / "red-spot/001.png", "-o", tmp_path) == 0
    assert sorted(path.name for path in (tmp_path / "pictures").glob("*.jpg")) == ["001.jpg", "mine.jpg"]
    assert len(json.loads((tmp_path / "predictions.json").read_text())) == 1


def test_an_interrupted_predict_keeps_the_old_result_and_goes_on(runs, birds, tmp_path, images_run):
    assert run_cli("fdl", "predict", runs["fdl"], birds / "red-spot/001.png", "-o", tmp_path / "out") == 0
    before, command = visible(tmp_path / "out"), ["predict", runs["fdl"], birds, "-o"]
    assert run_cli("fdl", *command, tmp_path / "out") == 130
    assert visible(tmp_path / "out") == before
    assert run_cli("fdl", *command, tmp_path / "out") == 0
    assert len(images_run) == 1 + 12 + 1
    assert run_cli("fdl", *command, tmp_path / "calm") == 0
    assert visible(tmp_path / "out") == visible(tmp_path / "calm")


def test_an_interrupted_label_goes_on(runs, toys, tmp_path, images_run, monkeypatch):
    command, write_labels = ["label", runs["boicr"], toys / "tags.csv", "-o"], verbs.write_labels

    def stop_while_writing(*arguments):
        write_labels(*arguments)
        raise KeyboardInterrupt

    assert run_cli("boicr", *command, tmp_path / "out") == 130
    with monkeypatch.context() as patch:
        patch.setattr(verbs, "write_labels", stop_while_writing)
        assert run_cli("boicr", *command, tmp_path / "out", "--format", "voc") == 130
    assert run_cli("boicr", *command, tmp_path / "out") == 0
    assert len(images_run) == 12 + 1
    assert run_cli("boicr", *command, tmp_path / "calm") == 0
    assert visible(tmp_path / "out") == visible(tmp_path / "calm")


def test_a_verb_spares_the_files_of_other_verbs(runs, toys, tmp_path, images_run):
    run, table = shutil.copytree(runs["boicr"], tmp_path / "run"), toys / "tags.csv"
    assert run_cli("boicr", "predict", run, toys, "-o", run) == 130
    before = visible(run)
    assert run_cli("boicr", "label", run, table, "-o", run) == 2
    assert run_cli("boicr", "propose", table, "-o", run / "model.safetensors") == 2
    assert visible(run) == before


def test_label_goes_on_after_a_kill_but_not_over_a_users_file(runs, toys, tmp_path, images_run):
    command = ["label", runs["boicr"], toys / "tags.csv", "-o", tmp_path]
    assert run_cli("boicr", *command) == 130
    write(tmp_path / f"images/default/.{'0' * 32}.partial", "")
    notes = write(tmp_path / "images/notes.txt", "mine")
    assert run_cli("boicr", *command) == 2
    notes.unlink()
    assert run_cli("boicr", *command) == 0
