import json
import logging
from argparse import Namespace

from ..data.dataset import SCORING_SPLITS, with_split
from ..engine.inference import evaluate
from ..engine.loading import load_model
from ..engine.method import Method
from ..engine.setup import register_data
from ..evaluation.scores import Scores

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
    evaluator = evaluate(cfg, model, cfg.DATASETS.TEST[0], weights=args.model)
    print_scores(evaluator.scores, args.json)
