"""Would a person keep these boxes? Precision and recall of `boicr predict` and `boicr label`, on data with boxes.

python -m benchmarks.label_quality MODEL DATA
"""

import argparse

from tabulate import tabulate

from boicr_d2.evaluation.evaluator import collect_truths, concatenate
from boicr_d2.evaluation.labelling import Keep
from boicr_d2.evaluation.metrics import Detections, Matches, Truths
from boicr_d2.method import METHOD
from weak_d2 import register_data
from weak_d2.engine.inference import evaluate
from weak_d2.engine.loading import load_model


def precision_and_recall(per_image: list[Detections], truths: Truths) -> tuple[float | None, float | None]:
    figures = Matches.of(concatenate(per_image), truths).tally()
    return figures["precision"], figures["recall"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data")
    args = parser.parse_args()
    cfg, model = load_model(METHOD, args.model)
    cfg.DATASETS.TEST = (args.data,)
    register_data(cfg)
    evaluator = evaluate(cfg, model, args.data)
    truths, rows = collect_truths(evaluator.records), []
    each_image = list(zip(evaluator.kept, evaluator.records, strict=True))
    for threshold in (0.1, 0.2, 0.3, 0.5):
        keep = Keep.from_config(cfg)._replace(score=threshold)
        predicted = [keep.detections(found) for (found, _), _ in each_image]
        labelled = [keep.labels(found, best, record["tags"]) for (found, best), record in each_image]
        rows.append([threshold, *precision_and_recall(predicted, truths), *precision_and_recall(labelled, truths)])
    headers = ["KEEP_SCORE", "predict: precision", "recall", "label: precision", "recall"]
    print(tabulate(rows, headers, "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
