"""The `lsam` entry point: the commands that need no cluster, and the two that run on Ray."""

import argparse
import math
import pkgutil
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from lsam.cli.commands import add_command
from lsam.cli.main import STUDY_KEYS, build_parser, run
from lsam.cli.options import PRESET_HELP, RESUMABLE_HELP, add_source_options, at_least, column_list, seconds
from lsam.config import CHECKPOINT_SECONDS, MAX_TRIALS
from ray_jobs.options import GPU_COUNTS, is_gpu_count

MAX_WORKERS = 1024


def main(argv: Sequence[str] | None = None) -> int:
    return run(make_parser(), argv)


def make_parser() -> argparse.ArgumentParser:
    parser, commands = build_parser()

    fit = commands.choices["fit"]
    fit.set_defaults(handler=lambda args: pkgutil.resolve_name("ray_jobs.train:fit")(args))
    add = fit.add_argument_group("training across a Ray cluster").add_argument
    add("--workers", metavar="N", type=at_least(1, MAX_WORKERS), help="processes that share the one fit")
    add("--cpus-per-worker", metavar="N", type=at_least(1), default=1, help="default: %(default)s")
    add("--gpus-per-worker", metavar="N", type=at_least(0), help="default: 1 if the cluster has GPUs")
    _add_cluster_options(add)

    summary = "search one table's settings on Ray, and leave the best model"
    tune = add_command(commands, "ray_jobs.commands:tune", summary, suffix=" in DIR/model")
    tune.add_argument(
        "--trials", metavar="N", type=at_least(1, MAX_TRIALS), default=50, help="default: %(default)s"
    )
    tune.add_argument("--preset", metavar="NAME", default="default", help=PRESET_HELP)
    tune.add_argument("--seed", metavar="N", type=at_least(0), default=0, help="default: %(default)s")
    tune.add_argument("--metric", metavar="NAME", help="nll, auroc, auprc, accuracy, brier, rmse or mae")
    space_help = "a range to search, as in 'd_model=[64,128]' or 'gain={low=2.0,high=9.0}'; repeatable"
    tune.add_argument("--space", metavar="NAME=RANGE", action="append", default=[], help=space_help)
    _add_run_options(tune)
    add_source_options(tune)

    summary = "compare methods over tables, gaps and imputers on Ray"
    grid = add_command(commands, "ray_jobs.commands:grid", summary, suffix=", into DIR/results.csv")
    grid.add_argument("study", metavar="STUDY.toml", help="the study file")
    grid.set_defaults(spelling=STUDY_KEYS)
    add = grid.add_argument
    set_help = "change a key of the file; repeatable"
    add("--set", metavar="KEY=VALUE", action="append", default=[], help=set_help)
    add("--only", metavar="NAME,NAME", action="extend", type=column_list, help="run only these tables")
    add("--tables", metavar="FOLDER", help="read the OpenML tables from here, as NAME.parquet or the like")
    _add_run_options(grid)
    return parser


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", required=True, help=RESUMABLE_HELP)
    parser.add_argument("--dry-run", action="store_true", help="count the work, estimate its cost, and stop")
    add = parser.add_argument_group("running (a TIME is like 90s, 15m or 2h)").add_argument
    _add_cluster_options(add)
    add("--cpus-per-trial", metavar="N", type=at_least(1), default=1, help="default: %(default)s")
    add(
        "--gpus-per-trial", metavar="N", type=_gpus, help="0, a share or several; with GPUs: 0.25, 1 if large"
    )
    add_time = partial(add, metavar="TIME", type=seconds)
    add_time("--time-budget", default=math.inf, help="save checkpoints and stop after this long")
    add_time("--checkpoint-every", default=CHECKPOINT_SECONDS, help="default: %(default)gs")


def _add_cluster_options(add: Callable[..., Any]) -> None:
    add("--address", metavar="HOST:PORT", help="a Ray cluster; default: RAY_ADDRESS, or else a private Ray")
    add("--wait-for-nodes", metavar="TIME", type=seconds, default=0.0, help="for an autoscaler; default: 0s")


def _gpus(text: str) -> float:
    share = float(text) if re.fullmatch(r"\d*\.?\d+", text) else math.nan
    if not is_gpu_count(share):
        raise argparse.ArgumentTypeError(f"must be {GPU_COUNTS}, not {text!r}")
    return share


if __name__ == "__main__":
    raise SystemExit(main())
