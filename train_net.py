#!/usr/bin/env python
"""Detectron2's usual entry point, for both methods. The config's WEAK.METHOD says which."""

import argparse
import sys
from functools import partial
from importlib import import_module

lazy from detectron2.config import CfgNode
lazy from detectron2.engine import default_argument_parser

from weak_d2.cli.user_modules import add_import_option, import_user_modules
from weak_d2.utils.errors import UserError
from weak_d2.utils.logs import exit_status, log_to_terminal
lazy from weak_d2.cli.train import print_results, train
lazy from weak_d2.config.loading import read_config_file
lazy from weak_d2.engine.launch import launch
lazy from weak_d2.engine.loading import continue_stored_run, load_config
lazy from weak_d2.engine.training import evaluate_only
lazy from weak_d2.utils.choices import choose

METHODS = {"boicr": "boicr_d2.method", "fdl": "fdl_d2.method"}


def setup(args: argparse.Namespace) -> CfgNode:
    if not args.config_file:
        raise UserError("--config-file is needed, such as configs/boicr_vgg16.yaml.")
    name = read_config_file(args.config_file).get("WEAK.METHOD", "")
    method = import_module(choose(METHODS.items(), f"{args.config_file}: WEAK.METHOD", name)).METHOD
    import_user_modules(args.modules)
    cfg = load_config(method, args.config_file, args.opts)
    if args.resume or args.eval_only:
        continue_stored_run(cfg, args.opts)
    return cfg


def work(args: argparse.Namespace) -> None:
    cfg = setup(args)
    if args.eval_only:
        print_results(cfg.DATASETS.TEST, evaluate_only(cfg))
    else:
        train(cfg, args.resume, keeps_protocol=True)


def run(argv: list[str] | None) -> int:
    parser = default_argument_parser()
    add_import_option(parser)
    args = parser.parse_args(argv)
    on_gpu = setup(args).MODEL.DEVICE.startswith("cuda")
    return launch(partial(work, args), on_gpu, args.num_gpus, args.num_machines, args.machine_rank, args.dist_url)


def main(argv: list[str] | None = None) -> int:
    log_to_terminal()
    return exit_status(partial(run, argv))


if __name__ == "__main__":
    sys.exit(main())
