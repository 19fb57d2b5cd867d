"""The command line that `boicr` and `fdl` share. It imports nothing heavy until a verb runs."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from .. import __version__
from ..utils.errors import UserError
from ..utils.logs import exit_status, log_to_terminal
from ..utils.startup import require_detectron2
from .user_modules import add_import_option, import_user_modules

DATA_HELP = "PATH[:SPLIT]: class folders, a table of files and tags, a labelling tool's export or a known benchmark"
MODEL_HELP = "a run folder, or its model.safetensors"
ARGUMENTS: dict[str, dict[str, Any]] = {
    "data": {"metavar": "DATA", "help": DATA_HELP},
    "model": {"metavar": "MODEL", "help": MODEL_HELP},
    "overrides": {"metavar": "KEY VALUE", "nargs": "*", "default": [], "help": "config overrides"},
    "--json": {"action": "store_true", "help": "print the result as one JSON object"},
}


def share(word: str) -> float:
    if not 0 <= float(word) <= 1:
        raise argparse.ArgumentTypeError("must be from 0 to 1")
    return float(word)


def rate(word: str) -> float:
    if not 0 < float(word) <= 1000:
        raise argparse.ArgumentTypeError("must be above 0, and at most 1000")
    return float(word)


class CommandLine:
    """The verbs common to both methods. Verb `x` runs `run_x(method, args)` of the module that it names."""

    def __init__(self, name: str, description: str, default_config: str, own_train: str = "") -> None:
        """`own_train` is a module with a `run_train` for which DATA may be left out."""
        self.name = name
        self.parser = argparse.ArgumentParser(name, description=description)
        self.parser.add_argument("--version", action="version", version=__version__)
        self._verbs = self.parser.add_subparsers(dest="verb", required=True, metavar="VERB")

        self.verb("check", "say what was understood of the data, and what is wrong with it", "data", "--json")

        self.train = train = self.verb("train", "train a model, score it and write a report", module=own_train)
        train.add_argument("data", **ARGUMENTS["data"], nargs="?" if own_train else None)
        self.add_arguments(train, "overrides")
        train.add_argument("-o", "--output", metavar="RUN", type=Path, required=True, help="a new folder")
        train.add_argument("--val", metavar="DATA", help="default: DATA's own val or test split, or held-out images")
        train.add_argument("--config", metavar="NAME_OR_FILE", help=f"default: {default_config}")
        train.set_defaults(default_config=default_config)
        train.add_argument("--resume", action="store_true", help="go on with the run in RUN")

        self.verb("eval", "score a model", "model", "data", "overrides", "--json")

        self.predict = predict = self.verb("predict", "write predictions as JSON, tables and pictures", "model")
        predict.add_argument(
            "images", metavar="IMAGE_FOLDER_OR_VIDEO", nargs="+", help="KEY VALUE overrides may follow"
        )
        predict.add_argument("-o", "--output", metavar="OUT", type=Path, required=True)
        predict.add_argument("--min-score", metavar="S", type=share, help="leave out what scores less")
        predict.add_argument(
            "--fps", metavar="N", type=rate, help="frames to take from a second of video; default: all"
        )
        predict.add_argument("--crops", action="store_true", help="cut out each box, into a folder for its class")
        predict.add_argument("--no-pictures", dest="pictures", action="store_false", help="draw nothing")

        export = self.verb("export", "write a model as one ONNX file", "model", "overrides")
        export.add_argument("-o", "--output", metavar="FILE.onnx", type=Path, required=True)

        cache = self.verb("cache", "show the cache of proposals and features")
        cache.add_argument("--clear", action="store_true", help="empty it")

    def verb(self, name: str, summary: str, *arguments: str, module: str = "") -> argparse.ArgumentParser:
        parser = self._verbs.add_parser(name, help=summary, description=summary)
        parser.set_defaults(function=f"{module or f'{__package__}.{name}'}:run_{name}", parser=parser)
        self.add_arguments(parser, *arguments)
        add_import_option(parser)
        return parser

    @staticmethod
    def add_arguments(verb: argparse.ArgumentParser, *arguments: str) -> None:
        for argument in arguments:
            verb.add_argument(argument, **ARGUMENTS[argument])

    def main(self, argv: Sequence[str] | None) -> int:
        words = list(sys.argv[1:] if argv is None else argv)
        # Parsed twice, since only a verb's own parser can take options between its positional arguments.
        args = self.parser.parse_known_args(words)[0].parser.parse_intermixed_args(words[1:])

        def run() -> int | None:
            try:
                require_detectron2()
            except ModuleNotFoundError as error:
                raise UserError(error) from None
            log_to_terminal()
            method = resolve_name(f"{self.name}_d2.method:METHOD")
            import_user_modules(args.modules)
            return resolve_name(args.function)(method, args)

        return exit_status(run)
