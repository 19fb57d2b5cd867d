import json
import logging
from argparse import Namespace

from ..checkpoint.model_file import count_training_images, find_model_file
from ..data.dataset import SCORING_SPLITS, with_split
from ..engine.inference import evaluate
from ..engine.loading import load_model
from ..engine.method import Method
from ..engine.setup import register_data
from ..evaluation.scores import Scores
from ..utils.digests import content_digest

logger = logging.getLogger(__name__)


def scoring_data(data: str) -> str:
    """Data that has splits is scored on its own val or test split, unless it names another."""
    if part := with_split(data, SCORING_SPLITS):
        logger.info("Scoring on %s.", part)
    return part or data


def print_scores(scores: Scores, as_json: bool) -> None:
    print(json.dumps(scores.as_json(), allow_nan=False) if as_json else scores)


def run_eval(method: Method, args: Namespace) -> None:
    cfg, model = load_model(method, args.model, args.overrides)
    cfg.DATASETS.TEST = (scoring_data(args.data),)
    register_data(cfg)
    evaluator = evaluate(cfg, model, cfg.DATASETS.TEST[0])
    digests = [content_digest(record["file_name"]) for record in evaluator.records]
    if seen := count_training_images(find_model_file(args.model), digests):
        evaluator.scores.note = f"The model was trained on {seen} of these {len(digests)} images, so this flatters it."
    print_scores(evaluator.scores, args.json)
