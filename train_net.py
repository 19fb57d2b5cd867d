#!/usr/bin/env python
"""Detectron2's usual entry point, for both methods. The config's WEAK.METHOD says which."""

import argparse
import sys
from functools import partial
from importlib import import_module

from detectron2.engine import default_argument_parser

from weak_d2.choices import choose
from weak_d2.config import load_config, read_config_file
from weak_d2.errors import UserError
from weak_d2.launch import launch
from weak_d2.logs import exit_status, log_to_terminal
from weak_d2.training import evaluate_only, train

METHODS = {"boicr": "boicr_d2.method", "fdl": "fdl_d2.method"}


def run(args: argparse.Namespace) -> int:
    if not args.config_file:
        raise UserError("--config-file is needed, such as configs/boicr_vgg16.yaml.")
    name = read_config_file(args.config_file).get("WEAK.METHOD", "")
    method = import_module(choose(METHODS.items(), f"{args.config_file}: WEAK.METHOD", name)).METHOD
    cfg = load_config(method.add_config, args.config_file, args.opts)
    work = partial(evaluate_only, method, cfg) if args.eval_only else partial(train, method, cfg, args.resume)
    return launch(work, cfg.MODEL.DEVICE != "cpu", args.num_gpus, args.num_machines, args.machine_rank, args.dist_url)


def main(argv: list[str] | None = None) -> int:
    log_to_terminal()
    return exit_status(partial(run, default_argument_parser().parse_args(argv)))


if __name__ == "__main__":
    sys.exit(main())
