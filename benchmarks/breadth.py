"""Seconds and peak memory of every verb and both Python classes, on few and many images, tiny and huge.

    python -m benchmarks.breadth WORK_FOLDER [--counts 10 2500] [--photos 10] [--skip NAME ...]
        [--boicr "OPTIONS"] [--fdl "OPTIONS"]

The images are the demo's. OPTIONS are added to `train`, such as "--config boicr_vgg16 SOLVER.MAX_ITER 5".
"""

import argparse
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from PIL import Image
from tabulate import tabulate

from demo.pictures import write_birds, write_toys

THUMBNAIL, PHOTO = 96, (6000, 4000)
PYTHON_CLASS = (
    "import sys, pathlib, {0}_d2; model = {0}_d2.{1}.load(sys.argv[1]); "
    "model(list(pathlib.Path(sys.argv[2]).rglob('*.png')))"
)


def write_data(folder: Path, count: int, huge: bool) -> None:
    write_toys(folder / "boicr", count, seed=0, width=THUMBNAIL)
    write_birds(folder / "fdl", -(-count // 3), seed=0, side=THUMBNAIL)
    for file in folder.rglob("*.png") if huge else ():
        Image.open(file).resize(PHOTO).save(file, "JPEG")  # Cameras write JPEG; the name does not matter.


def commands(folder: Path, options: dict[str, str]) -> Iterator[tuple[str, list[object]]]:
    for method, predictor in (("boicr", "Detector"), ("fdl", "Classifier")):
        images, run, out = (folder / f"{method}{suffix}" for suffix in ("", "_run", "_out"))
        data = images / "tags.csv" if method == "boicr" else images
        verbs: dict[str, list[object]] = {
            "--help": [],
            "check": [data],
            "train": [data, "-o", run, *shlex.split(options[method])],
            "eval": [run, data],
            "predict": [run, images, "-o", out],
        }
        if method == "boicr":
            verbs |= {"label": [run, data, "-o", folder / "labels"], "propose": [data]}
        for verb, arguments in verbs.items():
            yield f"{method} {verb}", ["-m", f"{method}_d2", verb, *arguments]
        yield predictor, ["-c", PYTHON_CLASS.format(method, predictor), run, images]


def cost(arguments: list[object], cache: Path) -> str:
    start = time.perf_counter()
    environment = os.environ | {"WEAK_D2_CACHE": str(cache)}
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {arguments}")
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / (1e9 if sys.platform == 'darwin' else 1e6):.1f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path, help="a new folder")
    parser.add_argument("--counts", type=int, nargs="*", default=[10, 2500], help="numbers of thumbnails")
    parser.add_argument("--photos", type=int, nargs="*", default=[10], help="numbers of 24-megapixel photos")
    parser.add_argument("--skip", nargs="*", default=[], help='rows to leave out, such as "boicr propose"')
    parser.add_argument("--boicr", default="")
    parser.add_argument("--fdl", default="")
    args = parser.parse_args()
    table: dict[str, dict[str, str]] = {}
    for count, kind in [(n, "thumbnails") for n in args.counts] + [(n, "photos") for n in args.photos]:
        folder = args.work / f"{count}_{kind}"
        with ProcessPoolExecutor(1) as pool:  # A command's peak memory starts from this process's.
            pool.submit(write_data, folder, count, huge=kind == "photos").result()
        for name, arguments in commands(folder, vars(args)):
            if name not in args.skip:
                figures = table.setdefault(name, {"": name})[f"{count} {kind}"] = cost(arguments, folder / "cache")
                print(f"{name}, {count} {kind}: {figures}", flush=True)
    print(tabulate(table.values(), "keys", "github"))


if __name__ == "__main__":
    main()
