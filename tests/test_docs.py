"""The docs' examples, run as they stand."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, TINY, examples, make_cfg, run_cli

from weak_d2 import CONFIG_FOLDER
from weak_d2.config.settings import flatten


@pytest.fixture
def demo_folder(toys, birds, tmp_path, monkeypatch):
    for name, folder in {"toys": toys, "unseen_toys": toys, "birds": birds, "unseen_birds": birds}.items():
        shutil.copytree(folder, tmp_path / name)
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("demo_folder")
def test_the_guide(capsys):
    for line in "".join(examples("docs/own-data.md", "sh") + examples("docs/predicting.md", "sh")).splitlines():
        method, verb, *words = shlex.split(line)
        assert run_cli(method, verb, *words, *["--config", TINY[method]] * (verb == "train")) == 0, line
    capsys.readouterr()
    (program,) = examples("docs/own-data.md", "python")
    exec(program, {})
    assert "-spot" in capsys.readouterr().out


@pytest.mark.usefixtures("demo_folder")
@pytest.mark.parametrize("index", [1, 2])
def test_foreign_programs(index):
    subprocess.run([sys.executable, "-c", examples("projects_README.md", "python")[index]], check=True)


@pytest.mark.usefixtures("demo_folder")
def test_parts_of_ones_own():
    Path("my_parts.py").write_text(examples("projects_README.md", "python")[0])
    train, predict = map(shlex.split, examples("projects_README.md", "sh")[1].splitlines())

    def run(*words):
        return subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, check=False)

    for words in ([*train[1:], "--config", TINY["boicr"]], predict[1:]):
        assert not (done := run("-m", "boicr_d2", *words)).returncode, done.stderr
    assert "MODEL.MY_WIDTH" in (done := run("-m", "boicr_d2", *predict[1:-2])).stderr
    assert (done.returncode, "--import" in done.stderr) == (2, True)
    again = "--config-file", "my_run/config.yaml", "--import", "my_parts", "--num-gpus", 2, "OUTPUT_DIR", "second"
    assert not (done := run(ROOT / "train_net.py", *again)).returncode, done.stderr


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_config_keys_and_names_in_the_docs_exist():
    text = " ".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    known = [*flatten(make_cfg(method)) for method in TINY]
    keys = set(re.findall(r"\b(?:BOICR|FDL|WEAK|MODEL|SOLVER|INPUT|TEST|DATASETS)(?:\.[A-Z][A-Z_]*)+", text))
    assert [key for key in keys if not any(each.startswith(key) for each in known)] == []
    names = set(re.findall(r"`((?:boicr|fdl)(?:/\w+|_(?:vgg|dinov|resnet)\w+))`", text))
    assert [name for name in names if not (CONFIG_FOLDER / f"{name}.yaml").exists()] == []
