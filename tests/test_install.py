import os
import shutil
import subprocess
import sys

from helpers import ROOT


def test_the_wheel_trains_and_predicts_from_another_folder(birds, tmp_path):
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "output", "datasets", "build", "*.egg-info")
    )
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, source], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", tmp_path / "site", *tmp_path.glob("*.whl")], check=True)
    shutil.rmtree(source)

    def run(*command):
        path = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))
        return subprocess.run(
            command, check=True, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, stdout=subprocess.PIPE, text=True
        ).stdout

    assert run(sys.executable, "-c", "import weak_d2; print(weak_d2.CONFIG_FOLDER)").strip() == str(
        tmp_path / "site/weak_d2/configs"
    )
    tiny = "MODEL.TIMM.NAME test_resnet MODEL.TIMM.WEIGHTS random SOLVER.MAX_ITER 1 SOLVER.IMS_PER_BATCH 2"
    run(tmp_path / "site/bin/fdl", "train", birds, "-o", "run", "--config", "fdl/k2", *tiny.split())
    run(tmp_path / "site/bin/fdl", "predict", "run", birds / "red-spot/000.png", "-o", "out")
    assert (tmp_path / "run/report.html").exists()
    assert (tmp_path / "out/pictures/000.jpg").exists()
