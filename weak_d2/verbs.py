"""What `check`, `train`, `eval`, `predict` and `cache` do, for either method."""

import json
import logging
import re
import shutil
import sys
from argparse import Namespace
from pathlib import Path

from .cache import cache_root
from .config import load_config
from .data.catalog import register_data
from .data.check import broken_images, review_tags, summarise
from .data.dataset import HELD_OUT, KEPT, open_data, with_split
from .errors import UserError
from .evaluation import evaluate
from .files import OUTPUT_MARK, flat_stems, is_unused, mark_as_output, replacing, write_json_list
from .images import find_images
from .launch import launch
from .method import Method, Prediction
from .model_file import load_model
from .parallel import through_model
from .predictor import Predictor
from .scores import Scores
from .training import train

logger = logging.getLogger(__name__)
TRAINING_SPLITS, SCORING_SPLITS = ("train", "trainval"), ("val", "test")
CONFIG_KEY = re.compile(r"(MODEL|TEST|INPUT|WEAK|BOICR|FDL)\.[A-Z_0-9.]+")


def run_check(method: Method, args: Namespace) -> int:
    dataset = open_data(args.data)
    training = open_data(part) if (part := with_split(args.data, TRAINING_SPLITS)) else dataset
    problems, notes = review_tags(dataset.classes, training.records, method.one_tag_per_image)
    problems = dataset.problems + broken_images(dataset.records) + problems
    print(summarise(dataset))
    for kind, lines in (("note", dataset.notes + notes), ("problem", problems)):
        for line in lines:
            print(f"{kind}: {line}")
    print(f"{len(problems) or 'No'} problem{'s' * (len(problems) != 1)}.")
    return 2 if problems else 0


def run_train(method: Method, args: Namespace) -> int:
    cfg = load_config(method.add_config, args.config, args.overrides)
    training = with_split(args.data, TRAINING_SPLITS) or args.data
    validation = scoring_data(args.val) if args.val else training != args.data and with_split(args.data, SCORING_SPLITS)
    if not validation and cfg.WEAK.HOLD_OUT > 0:
        held_out = len(open_data(training + HELD_OUT, cfg.WEAK.HOLD_OUT).records)
        if held_out:
            logger.info(
                "No validation set: holding out %d images to score on. WEAK.HOLD_OUT 0 trains on all.", held_out
            )
            training, validation = training + KEPT, training + HELD_OUT
        else:
            logger.info("No validation set, and too few images to hold any out: the model will not be scored.")
    cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = (training,), (validation,) if validation else ()
    cfg.OUTPUT_DIR = str(args.output)
    return launch(lambda: train(method, cfg, args.resume), on_gpu=cfg.MODEL.DEVICE != "cpu")


def scoring_data(data: str) -> str:
    """Data that has splits is scored on its own val or test split, unless it names another."""
    if part := with_split(data, SCORING_SPLITS):
        logger.info("Scoring on %s.", part)
    return part or data


def print_scores(scores: Scores, as_json: bool) -> None:
    print(json.dumps(scores.as_json(), allow_nan=False) if as_json else scores)


def run_eval(method: Method, args: Namespace) -> None:
    cfg, model = load_model(method.add_config, args.model, args.overrides)
    cfg.DATASETS.TEST = (scoring_data(args.data),)
    register_data(cfg)
    print_scores(evaluate(method, cfg, model, cfg.DATASETS.TEST[0]).scores, args.json)


def _gather_images(paths: list[Path], pictures: Path) -> list[Path]:
    files = []
    for path in paths:
        if not path.exists():
            raise UserError(f"{path}: no such file or folder.")
        if path.resolve().is_relative_to(pictures.resolve()):
            raise UserError(f"{path} is where the pictures would go. Choose another output folder.")
        files += find_images(path) if path.is_dir() else [path]
    if not files:
        raise UserError(f"No images in {', '.join(map(str, paths))}.")
    return list(dict.fromkeys(files))


def run_predict(method: Method, args: Namespace) -> int:
    first_key = next(
        (i for i, word in enumerate(args.images) if CONFIG_KEY.fullmatch(word) and not Path(word).exists()),
        len(args.images),
    )
    pictures, listing = args.output / "pictures", args.output / "predictions.json"
    if not (pictures / OUTPUT_MARK).exists() and not is_unused(pictures):
        raise UserError(f"{pictures} holds files that no prediction wrote. Choose another output folder.")
    files = _gather_images([Path(word) for word in args.images[:first_key]], pictures)
    predictor = Predictor(method, *load_model(method.add_config, args.model, args.images[first_key:]))
    mark_as_output(pictures)
    stems = dict(zip(files, flat_stems(files), strict=True))

    def predict(file: Path) -> Prediction | None:
        try:
            prediction, picture = (predictor(file), None) if args.no_pictures else predictor.draw(file)
        except UserError as error:
            print(f"error: {error}", file=sys.stderr)
            return None
        if picture:
            with replacing(pictures / f"{stems[file]}.jpg", durable=False) as temporary:
                picture.save(temporary, "JPEG", quality=90)
        return prediction

    done = write_json_list(listing, filter(None, through_model(predictor.cfg, predict, files, "Predicting")))
    logger.info("%d of %d images done: see %s.", done, len(files), args.output)
    return 0 if done == len(files) else 2


def run_cache(method: Method, args: Namespace) -> None:
    # The root may be a folder of the user's, so only what is named like ours is touched.
    folders = [folder for folder in sorted(cache_root().glob("*-" + "[0-9a-f]" * 16)) if folder.is_dir()]
    for folder in folders:
        sizes = [entry.stat().st_size for entry in folder.iterdir()]
        print(f"{'Removing ' * args.clear}{folder}: {len(sizes)} images, {sum(sizes) / 1e6:,.0f} MB")
        if args.clear:
            shutil.rmtree(folder)
    if not folders:
        print(f"{cache_root()} is empty.")
