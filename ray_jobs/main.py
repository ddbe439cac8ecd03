"""The `lsam` entry point: the commands that need no cluster, and the two that run on Ray."""

import argparse
import math
import re
from collections.abc import Sequence

from lsam.cli.main import STUDY_KEYS, build_parser, run
from lsam.cli.options import PRESET_HELP, add_source_options, at_least, column_list
from lsam.config import CHECKPOINT_SECONDS

UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}


def main(argv: Sequence[str] | None = None) -> int:
    return run(make_parser(), argv)


def make_parser() -> argparse.ArgumentParser:
    parser, commands = build_parser()

    summary = "search one table's settings on Ray, and leave the best model"
    tune = commands.add_parser(
        "tune", help=summary, description=f"{summary[0].upper()}{summary[1:]} in DIR/model."
    )
    tune.add_argument("--trials", metavar="N", type=at_least(1), default=50, help="default: %(default)s")
    tune.add_argument("--preset", metavar="NAME", default="default", help=PRESET_HELP)
    tune.add_argument("--seed", metavar="N", type=at_least(0), default=0, help="default: %(default)s")
    _add_run_options(tune, "tune")
    add_source_options(tune)

    summary = "compare methods over tables, gaps and imputers on Ray"
    grid = commands.add_parser(
        "grid", help=summary, description=f"{summary[0].upper()}{summary[1:]}, into DIR/results.csv."
    )
    grid.add_argument("study", metavar="STUDY.toml", help="the study file")
    grid.set_defaults(spelling=STUDY_KEYS)
    add = grid.add_argument
    add(
        "--set", metavar="KEY=VALUE", action="append", default=[], help="change a key of the file; repeatable"
    )
    add("--only", metavar="NAME,NAME", action="extend", type=column_list, help="run only these tables")
    add("--tables", metavar="FOLDER", help="read the OpenML tables from here, as NAME.parquet or the like")
    _add_run_options(grid, "grid")
    return parser


def _add_run_options(parser: argparse.ArgumentParser, command: str) -> None:
    def handler(args: argparse.Namespace) -> int:
        from ray_jobs import commands

        return getattr(commands, command)(args)

    parser.set_defaults(handler=handler)
    parser.add_argument(
        "--out", metavar="DIR", required=True, help="a folder or s3:// address; a rerun resumes"
    )
    parser.add_argument("--dry-run", action="store_true", help="count the work, estimate its cost, and stop")
    add = parser.add_argument_group("running (a TIME is like 90s, 15m or 2h)").add_argument
    add("--address", metavar="HOST:PORT", help="a Ray cluster; default: RAY_ADDRESS, or else a private Ray")
    add("--cpus-per-trial", metavar="N", type=at_least(1), default=1, help="default: %(default)s")
    add("--gpus-per-trial", metavar="N", type=_gpus, help="0, a share or several; default: 0.25, 1 if large")
    add(
        "--time-budget",
        metavar="TIME",
        type=_seconds,
        default=math.inf,
        help="save checkpoints and stop after this long",
    )
    add(
        "--checkpoint-every",
        metavar="TIME",
        type=_seconds,
        default=CHECKPOINT_SECONDS,
        help="default: %(default)gs",
    )
    add("--wait-for-nodes", metavar="TIME", type=_seconds, default=0.0, help="for an autoscaler; default: 0s")


def _seconds(text: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)([smh]?)", text)):
        raise argparse.ArgumentTypeError(f"must be like 90s, 15m or 2h, not {text!r}")
    return float(match[1]) * UNITS[match[2]]


def _gpus(text: str) -> float:
    share = float(text) if re.fullmatch(r"\d*\.?\d+", text) else math.nan
    if not (share == 0 or 0.01 <= share <= 1 or share.is_integer()):
        raise argparse.ArgumentTypeError(f"must be 0, a share from 0.01 to 1 or a whole number, not {text!r}")
    return share


if __name__ == "__main__":
    raise SystemExit(main())
