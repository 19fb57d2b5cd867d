"""What `label`, `propose` and `score` do."""

import logging
from argparse import Namespace

import numpy as np

from weak_d2.boxes import paired_iou
from weak_d2.config import load_config
from weak_d2.data.catalog import raise_problems, register_data
from weak_d2.data.check import broken_images
from weak_d2.data.dataset import Dataset, open_data
from weak_d2.errors import UserError
from weak_d2.evaluation import evaluate
from weak_d2.files import is_unused
from weak_d2.method import Method
from weak_d2.model_file import load_model
from weak_d2.verbs import print_scores, scoring_data

from .evaluation import collect_truths, score_detections
from .label_files import write_labels
from .labelling import choose_labels
from .metrics import best_of_each_class
from .proposals.files import write_proposals
from .proposals.selective_search import Search
from .result_files import read_results

logger = logging.getLogger(__name__)


def _open_sound_data(data: str) -> Dataset:
    dataset = open_data(data)
    raise_problems(data, dataset.problems)
    return dataset


def run_label(method: Method, args: Namespace) -> None:
    if not is_unused(args.output):  # It may hold labels that someone has corrected since.
        raise UserError(f"{args.output} is already in use. Choose another folder.")
    cfg, model = load_model(method.add_config, args.model, args.overrides)
    cfg.DATASETS.TEST = (args.data,)
    register_data(cfg)
    records = method.load_records(cfg, args.data, is_train=False)
    if not any(record["tags"] for record in records):
        raise UserError(f"{args.data} has no tags to find boxes for. `boicr predict` needs none.")
    raise_problems(args.data, broken_images(records))
    evaluator = evaluate(method, cfg, model, args.data)
    labels = [
        choose_labels(found, best, record["tags"], cfg)
        for (found, best), record in zip(evaluator.kept, records, strict=True)
    ]
    write_labels(args.output, args.format, records, labels, cfg.WEAK.CLASSES)
    logger.info("%d boxes in %d images: see %s.", sum(len(each.scores) for each in labels), len(records), args.output)


def run_propose(method: Method, args: Namespace) -> None:
    records = _open_sound_data(args.data).records
    search = Search(load_config(method.add_config, args.config, args.overrides))
    search.fill_cache([record["file_name"] for record in records])
    boxes = [search.cached(record["file_name"]) for record in records]
    if args.output:
        write_proposals(args.output, records, boxes)
    print(f"{len(records)} images, {np.mean([len(each) for each in boxes]):.0f} proposals each on average")
    truths = collect_truths(records)
    wanted = zip(truths.images[~truths.difficult], truths.boxes[~truths.difficult], strict=True)
    if overlaps := [paired_iou(boxes[image], box).max(initial=0) for image, box in wanted]:
        recalls = (f"{100 * np.mean(np.greater_equal(overlaps, iou)):.1f}% at IoU {iou}" for iou in (0.5, 0.7, 0.9))
        print(f"Recall of {len(overlaps)} objects: {', '.join(recalls)}")


def run_score(method: Method, args: Namespace) -> None:
    dataset = _open_sound_data(scoring_data(args.data))
    found = read_results(args.detections, dataset)
    best, year = best_of_each_class(found), dataset.metadata.get("year")
    print_scores(score_detections(dataset.records, dataset.classes, found, best, year), args.json)
