import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import ROOT, TINY, run_cli, words, write_image
from PIL import ExifTags, Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import train_net
from boicr_d2 import Detector
from fdl_d2 import FDL, Classifier
from weak_d2 import UserError
from weak_d2.checkpoint.run_folder import RunFolder
from weak_d2.data.dataset import open_data

PREDICTORS = {"boicr": Detector, "fdl": Classifier}


def boxes_of(prediction):
    return [each["box"] for each in prediction.get("detections") or prediction["parts"]]


def test_help_imports_nothing_heavy(method):
    command = [sys.executable, "-X", "importtime", "-m", f"{method}_d2", "train", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT)
    assert "--resume" in done.stdout
    assert "numpy" not in done.stderr


def test_a_run_leaves_its_files(runs, method):
    names = {path.name for path in runs[method].iterdir()}
    assert {"model.safetensors", "report.html", "config.yaml", "metrics.json", "log.txt"} <= names
    assert any(name.startswith("events.out.tfevents") for name in names)


def test_eval_prints_one_json_object(runs, data, method, capsys):
    assert run_cli(method, "eval", runs[method], data[method], "--json") == 0
    figures = json.loads(capsys.readouterr().out)
    assert all(0 <= figures[key] <= 100 for key in {"boicr": ("mAP", "CorLoc"), "fdl": ("top1", "top5")}[method])
    assert len(figures["per_class"]) == 3


def test_predict_does_the_rest_when_an_image_is_broken(runs, method, tmp_path, capsys):
    sizes = {"a/x.jpg": (90, 60), "b/x.jpg": (8, 700), "b/ü 1.PNG": (1, 1), "big.jpg": (8700, 5800)}
    for name, size in sizes.items():
        write_image(tmp_path / name, size)
    (tmp_path / "a/broken.jpg").write_text("no")
    for _ in range(2):  # The second time, the first time's pictures lie among the inputs.
        assert run_cli(method, "predict", runs[method], tmp_path, "-o", tmp_path / "out") == 2
        assert "broken.jpg" in capsys.readouterr().err
        predictions = json.loads((tmp_path / "out/predictions.json").read_text())
        assert [(p["file"], p["width"], p["height"]) for p in predictions] == [
            (str(tmp_path / n), *s) for n, s in sizes.items()
        ]
        assert len(list((tmp_path / "out/pictures").glob("*.jpg"))) == 4
    for p in predictions:
        assert all(0 <= x0 <= x1 <= p["width"] and 0 <= y0 <= y1 <= p["height"] for x0, y0, x1, y1 in boxes_of(p))


def test_the_model_file_is_all_that_prediction_needs(runs, method, toys, tmp_path, monkeypatch):
    expected = PREDICTORS[method].load(runs[method])(toys / "001.png")
    monkeypatch.setenv("WEAK_D2_CACHE", str(tmp_path / "empty"))
    path = shutil.copy(runs[method] / "model.safetensors", tmp_path / "moved.safetensors")
    assert str(toys.parent.parent).encode() not in path.read_bytes()
    image = Image.open(toys / "001.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 8
    image.rotate(-90, expand=True).save(tmp_path / "turned.png", exif=exif)
    for prediction in PREDICTORS[method].load(path)(
        [str(toys / "001.png"), image, np.asarray(image), tmp_path / "turned.png"]
    ):
        assert prediction | {"file": None} == expected | {"file": None}


def test_check_lists_every_problem_at_once(tmp_path, capsys):
    (tmp_path / "cut.jpg").write_bytes(write_image(tmp_path / "a.jpg", (300, 300)).read_bytes()[:-700])
    (tmp_path / "tags.csv").write_text("file;tags\na.jpg;dog\ncut.jpg;Dog\ngone.jpg;cat\n")
    assert run_cli("boicr", "check", tmp_path) == 2
    printed = capsys.readouterr().out
    assert all(
        text in printed for text in ("a table of tags", "cut.jpg", "gone.jpg", "differ only in case", "3 problems")
    )


def test_a_broken_image_stops_training_before_it_starts(toys, tmp_path, capsys):
    data = shutil.copytree(toys, tmp_path / "toys")
    (data / "003.png").write_bytes((toys / "003.png").read_bytes()[:-500])
    assert run_cli("boicr", "train", data / "tags.csv", "-o", tmp_path / "run", "--config", TINY["boicr"]) == 2
    assert "003.png" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_outputs_inside_the_data_are_not_read_back(runs, toys, tmp_path):
    for name in ("ball/1.png", "star/2.png"):
        write_image(tmp_path / name)
    before = open_data(str(tmp_path))
    assert run_cli("boicr", "predict", runs["boicr"], tmp_path, "-o", tmp_path / "out") == 0
    for format in ("coco", "voc", "yolo"):
        assert run_cli("boicr", "label", runs["boicr"], tmp_path, "-o", tmp_path / format, "--format", format) == 0
    assert open_data(str(tmp_path)).records == before.records


def test_a_test_folder_without_classes_is_not_scored_on(birds, tmp_path, capsys):
    shutil.copytree(birds, tmp_path / "data/train")
    write_image(tmp_path / "data/test/1.jpg")
    train = ["train", tmp_path / "data", "-o", tmp_path / "run", "--config", TINY["fdl"]]
    assert run_cli("fdl", *train, "--val", tmp_path / "data/test") == 2
    assert not (tmp_path / "run").exists()
    assert run_cli("fdl", *train) == 0
    assert "holding out" in capsys.readouterr().err


def test_a_class_in_every_image_is_pointed_out(tmp_path, capsys):
    write_image(tmp_path / "crack/a.jpg")
    assert run_cli("boicr", "check", tmp_path) == 2
    assert "Every image is tagged crack" in capsys.readouterr().out
    write_image(tmp_path / "sound.jpg")
    assert run_cli("boicr", "check", tmp_path) == 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["SOLVER.MAX_ITR", "3"], "unknown config key SOLVER.MAX_ITR. Did you mean SOLVER.MAX_ITER?"),
        (["SOLVER.MAX_ITER", "many"], "SOLVER.MAX_ITER takes a value like"),
        (["SOLVER.MAX_ITER"], "KEY VALUE pairs"),
        (["DATASETS.TRAIN", "nowhere:train"], "nowhere: no such file or folder"),
        (["MODEL.WEIGHTS", "gone.pth"], "gone.pth: no such file"),
        (["MODEL.TIMM.NAME", "resnet_nil"], "timm has no model"),
        (["MODEL.TIMM.WEIGHTS", "gone.safetensors"], "gone.safetensors: no such file"),
        (["BOICR.MINER", "gold"], "BOICR.MINER is 'gold', but must be one of: best_box"),
        (["MODEL.DEVICE", "gpu"], "must be one of: cpu, cuda"),
        (["SOLVER.LR_SCHEDULER_NAME", "cosine"], "Unknown LR scheduler"),
        (["SOLVER.BASE_LR", "1e30"], "is not finite"),
    ],
)
def test_mistakes_stop_the_run_with_a_message(data, tmp_path, capsys, overrides, message):
    settings = words({"DATASETS.TRAIN": data["boicr"], "DATASETS.TEST": (), "OUTPUT_DIR": tmp_path})
    assert train_net.main(["--config-file", str(TINY["boicr"]), *settings, *overrides]) == 2
    printed = capsys.readouterr().err
    assert message in printed
    assert "Traceback" not in printed
    assert not (tmp_path / "model.safetensors").exists()
    RunFolder(tmp_path).refuse_misuse(resume=False)  # The corrected command may use the same folder.


def test_eval_only_needs_weights_that_fit_and_rewrites_nothing(runs, data, method, tmp_path, capsys):
    settings = words({"DATASETS.TEST": data[method], "OUTPUT_DIR": tmp_path})
    command = ["--config-file", str(TINY[method]), "--eval-only", *settings]
    assert train_net.main(command) == 2
    assert "Nothing to evaluate" in capsys.readouterr().err
    printed = set()
    for weights in (runs[method] / "model.safetensors", *runs[method].glob("checkpoint_*")):
        assert train_net.main([*command, "MODEL.WEIGHTS", str(weights)]) == 0
        printed.add(capsys.readouterr().out.partition("The weights were trained on")[0].strip())
    assert len(printed) == 1
    assert not (tmp_path / "config.yaml").exists()
    assert train_net.main([*command, "MODEL.WEIGHTS", str(runs[method]), "MODEL.TIMM.NAME", "test_resnet"]) == 2
    assert "do not fit" in capsys.readouterr().err


def test_configs_and_checkpoints_run_no_code(data, tmp_path, capsys):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    (tmp_path / "trap.yaml").write_text(f"SEED: !!python/object/apply:os.mkdir [{tmp_path}/sprung]")
    torch.save({"model": Trap()}, tmp_path / "trap.pth")
    for options in (
        ["--config", tmp_path / "trap.yaml"],
        ["--config", TINY["boicr"], "MODEL.WEIGHTS", tmp_path / "trap.pth"],
    ):
        assert run_cli("boicr", "train", data["boicr"], "-o", tmp_path / "run", *options) == 2
        assert "trap." in capsys.readouterr().err
    assert not (tmp_path / "sprung").exists()


def test_other_models_are_refused_by_name(runs, toys, tmp_path, capsys):
    path = runs["boicr"] / "model.safetensors"
    with safe_open(path, "pt") as file:
        save_file(load_file(path), tmp_path / "new.safetensors", file.metadata() | {"format_version": "99"})
    cases = {
        tmp_path / "new.safetensors": "format version 99",
        runs["fdl"]: "for the `fdl` command",
        toys / "001.png": "cannot be read as",
    }
    for model, message in cases.items():
        assert run_cli("boicr", "predict", model, toys, "-o", tmp_path / "out") == 2
        assert message in capsys.readouterr().err


def test_names_stay_text_in_the_report(method, tmp_path, capsys):
    rows = [(f"<img src=x onerror=f({i})>.png", ["<script>f()</script>", "../../{{ up }}"][i % 2]) for i in range(12)]
    for name, _ in rows:
        write_image(tmp_path / "data" / name)
    (tmp_path / "data/tags.csv").write_text("".join(f"{name},{tag}\n" for name, tag in rows))
    assert run_cli(method, "train", tmp_path / "data", "-o", tmp_path / "a/run", "--config", TINY[method]) == 0
    assert "holding out" in capsys.readouterr().err
    page = (tmp_path / "a/run/report.html").read_text()
    assert "&lt;script&gt;f()" in page
    assert "../../{{ up }}" in page
    assert "<script" not in page
    assert "<img src=x" not in page
    assert {path.name for path in [*tmp_path.iterdir(), *(tmp_path / "a").iterdir()]} == {"data", "a", "run"}


def test_clearing_the_cache_leaves_other_files(data, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WEAK_D2_CACHE", str(tmp_path))
    write_image(tmp_path / "holiday-2020/x.jpg")
    run_cli("boicr", "propose", data["boicr"])
    assert run_cli("boicr", "cache", "--clear") == 0
    assert "12 images" in capsys.readouterr().out.splitlines()[-1]
    assert [path.name for path in tmp_path.iterdir()] == ["holiday-2020"]


def test_predict_does_not_pass_over_a_video(runs, tmp_path, capsys):
    write_image(tmp_path / "in/a.jpg")
    for name in ("clip.mp4", "a.MOV"):  # The second is a phone's moving copy of the photo.
        (tmp_path / "in" / name).write_bytes(b"video")
    assert run_cli("fdl", "predict", runs["fdl"], tmp_path / "in", "-o", tmp_path / "out") == 2
    printed = capsys.readouterr().err
    assert "clip.mp4: cannot be read as a video" in printed
    assert "1 of 2 files done" in printed
    assert "moving copies of photos of the same name: " + str(tmp_path / "in/a.MOV") in printed


def test_the_predictors_take_any_iterable_and_name_what_else_is_wrong(runs, method, toys):
    predictor, file = PREDICTORS[method].load(runs[method]), toys / "001.png"
    expected, tensor = predictor(file) | {"file": None}, torch.tensor(np.asarray(Image.open(file))).permute(2, 0, 1)
    assert (
        predictor(each for each in (file.read_bytes(), tensor))
        == predictor(tensor.expand(2, -1, -1, -1))
        == [expected] * 2
    )
    wrong = {
        "not NoneType": None,
        "not dict": {"file": file},
        "not int": [3],
        "bytes cannot be read": b"no",
        r"\(7,\)": np.zeros(7),
    }
    for message, source in wrong.items():
        with pytest.raises(UserError, match=message):
            predictor(source)


def test_score_takes_our_own_predictions(runs, toys, tmp_path, capsys, monkeypatch):
    everything = "BOICR.KEEP_SCORE", 0, "BOICR.TIDY_LABELS", False
    monkeypatch.chdir(toys.parent)
    assert run_cli("boicr", "predict", runs["boicr"], "toys", *everything, "-o", tmp_path, "--no-pictures") == 0
    monkeypatch.chdir(tmp_path)
    figures = []
    for command in (["score", "predictions.json"], ["eval", runs["boicr"]]):
        assert run_cli("boicr", *command, toys / "boxes.json", "--json") == 0
        figures.append(json.loads(capsys.readouterr().out)["mAP"])
    assert 0 < figures[0] == pytest.approx(figures[1])


@pytest.mark.parametrize("base", ["http://127.0.0.1:9/base.yaml", "detectron2://base.yaml"])
def test_a_config_fetches_nothing(toys, tmp_path, capsys, base):
    (tmp_path / "mine.yaml").write_text(f"_BASE_: {base}")
    assert run_cli("boicr", "train", toys / "tags.csv", "-o", tmp_path / "run", "--config", tmp_path / "mine.yaml") == 2
    assert "_BASE_ must be a local file" in capsys.readouterr().err


def test_running_out_of_memory_names_the_settings(runs, birds, monkeypatch, capsys):
    monkeypatch.setattr(FDL, "forward", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    assert run_cli("fdl", "eval", runs["fdl"], birds) == 2
    assert "Out of memory. In training, lower SOLVER.IMS_PER_PASS" in capsys.readouterr().err
