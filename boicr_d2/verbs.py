"""What `label`, `propose` and `score` do, and a detector's part of `predict`."""

import logging
from argparse import Namespace
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np

from weak_d2.checkpoint.model_file import find_model_file
from weak_d2.cli import predict
from weak_d2.cli.eval import print_scores, scoring_data
from weak_d2.data.catalog import raise_problems
from weak_d2.data.check import inspect_images
from weak_d2.data.dataset import TRAINING_SPLITS, Dataset, Record, open_data, with_split
from weak_d2.engine.inference import Inference
from weak_d2.engine.loading import check_config, load_config, load_model
from weak_d2.engine.method import Method, Prediction
from weak_d2.engine.prediction_job import PredictionJob, frame_suffix
from weak_d2.engine.setup import register_data
from weak_d2.ops.boxes import paired_iou, rounded
from weak_d2.utils.digests import content_digest
from weak_d2.utils.errors import UserError
from weak_d2.utils.job import resumable
from weak_d2.utils.outputs import OutputFolder, is_unused

from .data.label_files import Label, write_labels
from .data.proposal_files import pickle_proposals
from .evaluation.evaluator import collect_truths, read_output, score_detections
from .evaluation.labelling import Keep
from .evaluation.metrics import best_of_each_class
from .evaluation.picking import describe_image, pick
from .evaluation.result_files import read_results
from .modeling import Search
from .training.sources import Sources

logger = logging.getLogger(__name__)


def _open_sound_data(data: str) -> Dataset:
    dataset = open_data(data)
    raise_problems(data, dataset.problems)
    return dataset


def _write_predicted(format: str, output: OutputFolder, work: PredictionJob, found: Iterable[Prediction]) -> None:
    records, labels, classes = [], [], work.predictor.classes
    for each in found:
        labels.append([(classes.index(box["label"]), box["box"], box["score"]) for box in each["detections"]])
        tags = sorted({label for label, *_ in labels[-1]})
        name = (file := Path(each["file"])).with_stem(file.stem + frame_suffix(each))
        size = {"width": each["width"], "height": each["height"]}
        records.append({"file_name": work.image_file(each), "named_after": name, "tags": tags} | size)
    write_labels(output, format, records, labels, classes)


def run_predict(method: Method, args: Namespace) -> int:
    # A person may be at work on an earlier result, and photos beside the labels would pass for a part of them.
    if args.format and not OutputFolder(args.output, "predict").owns_everything():
        raise UserError(
            f"{args.output} holds files that no prediction wrote, or that were changed. Choose another folder."
        )
    more = partial(_write_predicted, args.format) if args.format else None
    return predict.run_predict(method, args, ["BOICR.TILES", "True"] * args.tiles, more)


def run_label(method: Method, args: Namespace) -> None:
    output = OutputFolder(args.output, "label")
    goes_on = output.unfinished.exists() and output.owns_everything()  # A person may be at work on finished labels.
    if not goes_on and not is_unused(output.path):
        raise UserError(f"{args.output} is already in use. Choose another folder.")
    cfg, model = load_model(method, args.model, args.overrides)
    if args.pick:  # Corrected test images would be lost to the score.
        args.data = with_split(args.data, TRAINING_SPLITS) or args.data
    cfg.DATASETS.TEST = (args.data,)
    register_data(cfg)
    records = method.load_records(cfg, args.data, is_train=False)
    if args.pick is not None:
        if args.pick < 1:
            raise UserError(f"--pick is {args.pick}, but must be 1 or more.")
        done = set(Sources.beside(find_model_file(args.model)).boxed_images)
        if not (records := [each for each in records if content_digest(each["file_name"]) not in done]):
            raise UserError(f"Every image of {args.data} already has a person's boxes.")
    if not any(record["tags"] for record in records):
        raise UserError(f"{args.data} has no tags to find boxes for. `boicr predict` needs none.")
    raise_problems(args.data, inspect_images(records)[1])
    inference, mapper, keep = Inference(cfg, model.eval()), method.build_mapper(cfg, False), Keep.from_config(cfg)

    def label(record: Record) -> tuple[list[Label], list[float]]:
        found, best = read_output(inference([mapper(record)])[0])
        kept = zip(*keep.labels(found, best, record["tags"]), strict=True)
        looks = describe_image(found, record["tags"], keep.score, (record["height"], record["width"]))
        return [(int(label), rounded(box), float(score)) for _, label, box, score in kept], looks

    settings = content_digest(find_model_file(args.model)), cfg.dump(), [record["tags"] for record in records]
    with resumable(output, settings) as job:
        mapper.prepare(model, records)
        results = inference.runtime.map(
            lambda r: job.result(Path(r["file_name"]), lambda: label(r)), records, "Labelling"
        )
        labels, looks = map(list, zip(*results, strict=True))
        if args.pick:
            chosen = pick([record["tags"] for record in records], np.array(looks), args.pick)
            records, labels = [records[index] for index in chosen], [labels[index] for index in chosen]
        output.remove_own_files("")
        write_labels(output, args.format or ("labelme" if args.pick else "coco"), records, labels, cfg.WEAK.CLASSES)
    logger.info("%d boxes in %d images: see %s.", sum(map(len, labels)), len(records), args.output)
    if args.pick:
        logger.info("Correct them, and then run: boicr train --boxes %s --from %s -o NEW_RUN", args.output, args.model)


def run_propose(method: Method, args: Namespace) -> None:
    output = OutputFolder(args.output.parent, "propose") if args.output else None
    if output:
        output.require_writable([args.output.name])
    cfg = load_config(method, args.config, args.overrides)
    check_config(cfg)
    if cfg.MODEL.PROPOSAL_GENERATOR.NAME not in ("SelectiveSearch", "PrecomputedProposals"):
        raise UserError(f"`propose` runs Selective Search. {args.config} makes its own proposals as it trains.")
    records, search = _open_sound_data(args.data).records, Search(cfg)
    search.fill_cache([record["file_name"] for record in records])
    boxes = [search.cached(record["file_name"]) for record in records]
    if output:
        with output.replacing(args.output.name) as temporary:
            temporary.write_bytes(pickle_proposals(records, boxes))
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
