"""`python -m weak_d2.install` adds Detectron2, which pip cannot install by name, to this environment.

It takes the Python files of conda-forge's build, which serve on any system. weak-d2 uses none of the compiled code.
"""

import asyncio
import shutil
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from rattler import Channel, Client
from rattler.package_streaming import download_and_extract

PACKAGE = "linux-64/detectron2-0.6-cpu_py312hb2e3543_17.conda"
SHA256 = "dd36f23f76022c9167b60bd8660d040a84f27f6782fdfb24359fad468b661583"
# Detectron2 0.6 imports its compiled code, and Caffe2, which torch no longer has. Its main branch does without both.
STAND_INS = {
    "_C.py": '''"""Stands in for Detectron2's compiled code. Written by `python -m weak_d2.install`."""

get_compiler_version = get_cuda_version = lambda: "not compiled"
has_cuda = lambda: False


def __getattr__(name):
    raise AttributeError(
        f"{name} needs Detectron2's compiled code, which this copy lacks. For a full build, run "
        "`pip install --no-build-isolation --force-reinstall --no-deps "
        "git+https://github.com/facebookresearch/detectron2`."
    )
''',
    "export/__init__.py": "from .flatten import TracingAdapter\n"
    "from .torchscript import dump_torchscript_IR, scripting_with_instances\n",
    "evaluation/fast_eval_api.py": "from pycocotools.cocoeval import COCOeval as COCOeval_opt\n",
}


def install(site: Path) -> None:
    """The folder appears whole or not at all."""
    with TemporaryDirectory(dir=site) as temporary:
        unpacked, url = Path(temporary, "package"), Channel("conda-forge").base_url + PACKAGE
        digest, _ = asyncio.run(download_and_extract(Client(), url, unpacked, bytes.fromhex(SHA256)))
        if digest.hex() != SHA256:
            raise OSError("the download is not the expected file")
        source = unpacked / "lib/python3.12/site-packages"
        package = source / "detectron2"
        for compiled in [*package.rglob("*.so"), *package.rglob("*.pyc")]:
            compiled.unlink()
        for name, text in STAND_INS.items():
            (package / name).write_text(text)
        shutil.copy(source / "detectron2-0.6.dist-info/licenses/LICENSE", package)
        package.rename(site / "detectron2")


def main() -> int:
    if found := find_spec("detectron2"):
        print(f"Detectron2 is already here, and is left alone: {found.origin}")
        return 0
    site = Path(sysconfig.get_path("platlib"))
    try:
        install(site)
    except Exception as error:
        print(f"error: could not install Detectron2 from conda-forge into {site}: {error}", file=sys.stderr)
        return 2
    print(f"Installed Detectron2 0.6 into {site}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
