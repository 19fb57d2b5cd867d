"""Runs that are killed, resumed, misused or shared out."""

import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from helpers import ROOT, TINY, TINY_LAPTOP, assert_near, make_cfg, make_model, run_cli, words
from safetensors.torch import load_file

import train_net
from weak_d2.checkpoint.checkpointer import list_checkpoints, read_last_checkpoint
from weak_d2.checkpoint.run_folder import RunFolder
from weak_d2.engine import solver

KILLS = int(os.environ.get("KILLS", "2"))


def arguments(method, data, run, settings, *flags):
    common = {"DATASETS.TRAIN": data, "DATASETS.TEST": "()", "OUTPUT_DIR": run, "SOLVER.CHECKPOINT_PERIOD": 1}
    return ["--config-file", str(TINY[method]), *flags, *words(common | settings)]


def start(command, launcher=(), **environment):
    command = [sys.executable, *launcher, ROOT / "train_net.py", *command]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=os.environ | environment, start_new_session=True, **pipes)


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.002)


def weights(run):
    return load_file(run / "model.safetensors")


@pytest.mark.parametrize("recipe", ["paper", "laptop"])
def test_a_run_killed_at_random_moments_ends_with_the_same_weights(method, recipe, data, tmp_path):
    steps = 25 * KILLS
    settings = {
        "SOLVER.MAX_ITER": steps,
        "SOLVER.STEPS": [steps // 2],
        "SOLVER.WARMUP_ITERS": 9,
        "SOLVER.RESCALE_MOMENTUM": True,
    }
    settings |= {"BOICR.PATCH_BOXES": True} if (method, recipe) == ("boicr", "laptop") else {}
    config = ["--config-file", str(TINY_LAPTOP[method])] * (recipe == "laptop")
    assert train_net.main(arguments(method, data[method], tmp_path / "calm", settings, *config)) == 0
    run, moments = tmp_path / "killed", random.Random(0)
    for kill in range(KILLS):
        command = arguments(method, data[method], run, settings, *config, *["--resume"] * (kill > 0))
        process, before = start(command, WEAK_D2_CACHE=str(tmp_path / "cache")), list_checkpoints(run)
        if kill == 0 and method == "boicr":
            wait_until(lambda: any(tmp_path.glob("cache/*/*.npz")), process)  # While the cache fills.
        else:
            wait_until(lambda: list_checkpoints(run) != before, process)  # noqa: B023
            time.sleep(moments.uniform(0, 0.15))
            if kill % 2:
                wait_until(lambda: any(run.glob(".*.partial")), process)  # During a save.
        process.kill()
        process.communicate()
    assert not (run / "model.safetensors").exists()
    settings["DATALOADER.NUM_WORKERS"] = int(method == "boicr")
    assert train_net.main(arguments(method, data[method], run, settings, *config, "--resume")) == 0
    torch.testing.assert_close(weights(run), weights(tmp_path / "calm"), rtol=0, atol=0)
    assert len(list_checkpoints(run)) == 2
    assert not any(run.glob(".*.partial"))


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGINT, 0), (signal.SIGINT, 1), (signal.SIGTERM, 1)])
def test_signals_save_first(birds, tmp_path, number, workers):
    settings = {"SOLVER.MAX_ITER": 10**6, "SOLVER.CHECKPOINT_PERIOD": 10**6, "DATALOADER.NUM_WORKERS": workers}
    process = start(arguments("fdl", birds, tmp_path, settings))
    wait_until(lambda: (tmp_path / "metrics.json").exists() and (tmp_path / "metrics.json").stat().st_size, process)
    os.killpg(process.pid, number)
    message = process.communicate(timeout=60)[1]
    assert process.returncode == 128 + number
    assert "--resume" in message
    assert "Traceback" not in message + (tmp_path / "log.txt").read_text()
    assert read_last_checkpoint(tmp_path)[1]["steps_done"] >= 20


def test_a_full_disk_keeps_the_last_checkpoint(birds, tmp_path, monkeypatch, capsys):
    save = torch.save

    def fill_up(state, path):
        if state["steps_done"] == 3:
            path.write_text("half")
            raise OSError(28, "No space left on device")
        save(state, path)

    monkeypatch.setattr(torch, "save", fill_up)
    assert train_net.main(arguments("fdl", birds, tmp_path, {"SOLVER.CHECKPOINTS_KEPT": 1})) == 2
    assert "is the disk full?" in capsys.readouterr().err
    assert read_last_checkpoint(tmp_path)[1]["steps_done"] == 2
    assert not any(tmp_path.glob(".*.partial"))


def test_misuse_of_a_run_folder_is_refused_with_the_reason(runs, birds, tmp_path, capsys):
    run, moved = shutil.copytree(runs["fdl"], tmp_path / "run"), shutil.copytree(birds, tmp_path / "birds")

    def train(folder, *options):
        status = run_cli("fdl", "train", moved, "-o", folder, "--config", TINY["fdl"], *options)
        return capsys.readouterr().err if status else "fine"

    assert "already in use" in train(run)
    assert "no run here to resume" in train(tmp_path / "new", "--resume")
    assert "SOLVER.BASE_LR" in train(run, "--resume", "SOLVER.BASE_LR", "0.5")
    assert "FDL.TOP_REGIONS was 4" in train(run, "--resume", "FDL.TOP_REGIONS", "2")
    with RunFolder(run).locked():
        assert "another process" in train(run, "--resume")
    assert train(run, "--resume", "WEAK.GALLERY_SIZE", "0", "WEAK.REVIEW_TRAINING_TAGS", "True") == "fine"
    for file in (moved / "red-spot").iterdir():
        shutil.copy(birds / "blue-spot/000.png", file)
    assert "other images, tags, boxes or proposals" in train(run, "--resume")


def test_a_negative_seed_is_drawn_once_per_run(birds, tmp_path):
    for run, flags in (("a", []), ("b", []), ("a", ["--resume"])):
        assert train_net.main(arguments("fdl", birds, tmp_path / run, {"SEED": -1}, *flags)) == 0
    assert not torch.equal(*(weights(tmp_path / run)["object_head.weight"] for run in "ab"))


def test_clipping_by_norm_takes_the_whole_gradient(birds):
    cfg = make_cfg("fdl", birds, {"SOLVER.CLIP_GRADIENTS.ENABLED": True, "SOLVER.CLIP_GRADIENTS.CLIP_TYPE": "norm"})
    model = make_model(cfg)
    sum(weight.sum() for weight in model.parameters()).backward()
    solver.build_clip(cfg)(model.parameters())
    assert torch.cat([weight.grad.flatten() for weight in model.parameters()]).double().norm() == pytest.approx(
        1, rel=1e-3
    )


@pytest.mark.parametrize(
    ("method", "launcher", "flags"),
    [
        ("boicr", [], ["--num-gpus", "2"]),
        ("fdl", ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"], []),
    ],
)
def test_two_processes_give_the_result_of_one(method, launcher, flags, data, tmp_path, capsys):
    settings = {"SOLVER.IMS_PER_BATCH": 4, "SOLVER.IMS_PER_PASS": 1, "DATASETS.TEST": data[method]}
    settings |= {"FDL.DROPOUT": 0} if method == "fdl" else {}
    process = start(
        arguments(method, data[method], tmp_path / "two", settings, *flags),
        launcher,
        WEAK_D2_CACHE=str(tmp_path / "cache"),
    )
    assert train_net.main(arguments(method, data[method], tmp_path / "one", settings)) == 0
    scores, messages = process.communicate(timeout=200)
    assert process.returncode == 0, messages
    assert capsys.readouterr().out.strip() in scores
    for name, tensor in weights(tmp_path / "one").items():
        assert_near(weights(tmp_path / "two")[name], tensor)


def test_two_machines_give_the_result_of_one(toys, tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        url = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    data, config = toys / "boxes.json", ["--config-file", str(TINY_LAPTOP["boicr"])]
    settings = {"DATASETS.TEST": data, "SOLVER.OPTIMIZER": "SGD", "BOICR.DROPOUT": 0, "WEAK.PRECISION": "float32"}
    machines = []
    for rank in "01":
        flags = *config, "--num-machines", "2", "--machine-rank", rank, "--dist-url", url
        command = arguments("boicr", data, tmp_path / rank, settings, *flags)
        machines.append(start(command, WEAK_D2_CACHE=str(tmp_path / f"cache{rank}")))
    assert train_net.main(arguments("boicr", data, tmp_path / "one", settings, *config)) == 0
    printed = [machine.communicate(timeout=200) for machine in machines]
    assert [machine.returncode for machine in machines] == [0, 0], printed
    assert capsys.readouterr().out.strip() in printed[0][0]
    assert not (tmp_path / "1").exists()
    torch.testing.assert_close(weights(tmp_path / "0"), weights(tmp_path / "one"))


@pytest.mark.skipif(sys.platform != "linux", reason="finds the processes in /proc")
def test_a_dead_process_ends_the_job(birds, tmp_path):
    process = start(arguments("fdl", birds, tmp_path, {"SOLVER.MAX_ITER": 10**6}, "--num-gpus", "2"))
    wait_until(lambda: list_checkpoints(tmp_path), process)
    os.kill(int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()[-1]), signal.SIGKILL)
    assert "died of SIGKILL" in process.communicate(timeout=60)[1]
    assert process.returncode == 2


def test_processes_share_what_the_whitening_observes(birds, tmp_path):
    process = start(arguments("fdl", birds, tmp_path, {}, "--config-file", TINY_LAPTOP["fdl"], "--num-gpus", "2"))
    message = process.communicate(timeout=120)[1]
    assert process.returncode == 0, message
    assert weights(tmp_path)["whitening.counts"].sum() == 3 * 2 * 6  # Steps, images, and views of each.


def test_a_damaged_last_checkpoint_gives_way_to_the_one_before(birds, tmp_path, capsys):
    assert train_net.main(arguments("fdl", birds, tmp_path, {})) == 0
    expected, last = weights(tmp_path), list_checkpoints(tmp_path)[-1]
    last.write_bytes(last.read_bytes()[:5000])
    (tmp_path / "model.safetensors").unlink()
    assert train_net.main(arguments("fdl", birds, tmp_path, {}, "--resume")) == 0
    assert "Resuming after step 3" in capsys.readouterr().err
    torch.testing.assert_close(weights(tmp_path), expected, rtol=0, atol=0)
