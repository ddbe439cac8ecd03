"""Run models over cases, each model in a process of its own, into a file from which a run resumes."""

import argparse
import json
import logging
import multiprocessing
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pandas as pd
from cases import Case, add_case_options, load_cases
from peers import MODELS, Predict

Measure = Callable[[str, Case, str], Iterable[dict]]  # From a model's name, a case and a device.


def make_parser(description: str | None, out: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add_case_options(parser)
    device = "cuda" if Path("/dev/nvidiactl").exists() else "cpu"
    parser.add_argument("--models", nargs="+", help=f"of {', '.join(MODELS)}, or lsam:JSON")
    parser.add_argument("--device", choices=["cpu", "cuda"], default=device, help="default: cuda if present")
    parser.add_argument("--out", type=Path, default=Path(out), help="resumed if it exists")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="also draw the result")
    return parser


def get_model(name: str, device: str) -> Callable[[Case], Predict]:
    """`name` is a model, or `lsam:` and its parameters as JSON."""
    model, _, parameters = name.partition(":")
    return partial(MODELS[model], device=device, **json.loads(parameters or "{}"))


def run(
    measure: Measure, models: Sequence[str], args: argparse.Namespace, is_timed: bool = True
) -> pd.DataFrame:
    """The rows that `measure` gives for each model and case. If timed, LSAM has an empty compile cache."""
    args.out.parent.mkdir(parents=True, exist_ok=True)
    for name in models:
        context = multiprocessing.get_context("spawn")
        with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor(1, context) as pool:
            pool.submit(_run_model, measure, name, args, cache if is_timed else None).result()
    rows, cases = pd.DataFrame(_read(args.out)), [case.name for case in load_cases(args)]
    return rows[rows["model"].isin(models) & rows["case"].isin(cases)]


def _read(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def _run_model(measure: Measure, name: str, args: argparse.Namespace, cache: str | None) -> None:
    os.environ |= {"JAX_PLATFORMS": args.device} | ({"XDG_CACHE_HOME": cache} if cache else {})
    if args.device == "cpu":
        os.environ["PJRT_NPROC"] = "1"
    warnings.simplefilter("ignore")
    logging.getLogger("lsam").setLevel(logging.ERROR)
    done = {row["case"] for row in _read(args.out) if row["model"] == name}
    for case in load_cases(args):
        if case.name not in done:
            rows = [{"case": case.name, "model": name} | row for row in measure(name, case, args.device)]
            with args.out.open("a") as file:
                print(*map(json.dumps, rows), sep="\n", file=file)
