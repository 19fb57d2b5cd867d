"""The docs' examples, run as they stand."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, TINY, run_cli


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture
def demo_folder(toys, birds, tmp_path, monkeypatch):
    for name, folder in {"toys": toys, "unseen_toys": toys, "birds": birds, "unseen_birds": birds}.items():
        shutil.copytree(folder, tmp_path / name)
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("demo_folder")
def test_the_guide(capsys):
    for line in "".join(examples("docs/own-data.md", "sh")).splitlines():
        method, verb, *words = shlex.split(line)
        assert run_cli(method, verb, *words, *["--config", TINY[method]] * (verb == "train")) == 0, line
    capsys.readouterr()
    (program,) = examples("docs/own-data.md", "python")
    exec(program, {})
    assert "-spot" in capsys.readouterr().out


@pytest.mark.usefixtures("demo_folder")
@pytest.mark.parametrize("index", range(2))
def test_foreign_programs(index):
    subprocess.run([sys.executable, "-c", examples("projects_README.md", "python")[index]], check=True)


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
