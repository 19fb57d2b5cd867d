"""Does FDL beat the plain classifier of the same backbone and input size? On a CUB-200-2011 folder.

    python -m benchmarks.hard_birds CUB_FOLDER WORK_FOLDER [KEY VALUE ...] [--config NAME] [--plain-epochs N ...]

The plain classifier is trained for several lengths, and FDL is compared with the best of them.
"""

import argparse
from pathlib import Path

import numpy as np
from tabulate import tabulate

from .runs import read_scores, train_net


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cub", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help="for both sides")
    parser.add_argument("--config", default="fdl_resnet18")
    parser.add_argument("--plain-epochs", type=int, nargs="+", default=[12, 24, 48])
    args = parser.parse_args()
    test = f"{args.cub}:test"
    data: dict[str, object] = {"DATASETS.TRAIN": [f"{args.cub}:train"], "DATASETS.TEST": [test]}
    data |= dict(zip(args.overrides[::2], args.overrides[1::2], strict=True))
    plain = {f"plain_{epochs}_epochs": {"FDL.REGIONS": 0, "SOLVER.EPOCHS": epochs} for epochs in args.plain_epochs}
    rows, right = [], {}
    for name in ("fdl", *plain):
        train_net(args.config, args.work / name, data | plain.get(name, {}))
        scores = read_scores(args.work / name, test)
        rows.append({"": name} | {key: value for key, value in scores.items() if isinstance(value, float)})
        answers = read_scores(args.work / name, test, "answers.json")
        right[name] = np.array([100 * (answer["true"] == answer["predicted"]) for answer in answers])
    print(tabulate(rows, "keys", "github", floatfmt=".1f"))

    rival = max(plain, key=lambda name: right[name].mean())
    gains = right["fdl"] - right[rival]
    low, high = np.percentile(np.random.default_rng(0).choice(gains, (10_000, len(gains))).mean(1), [2.5, 97.5])
    print(f"FDL less {rival}: {gains.mean():+.1f} points; 95% paired bootstrap interval {low:+.1f} to {high:+.1f}")


if __name__ == "__main__":
    main()
