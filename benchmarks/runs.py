"""Run models over cases, into a file from which a run resumes."""

import argparse
import json
import logging
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from multiprocessing import get_context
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
    """The rows that `measure` gives for each model and case.

    If timed, each model has a process of its own and an empty compile cache. The models take turns on each
    case, so that a machine whose speed drifts favours none of them.
    """
    args.out.parent.mkdir(parents=True, exist_ok=True)
    done, cases = {(row["model"], row["case"]) for row in _read(args.out)}, []
    with ExitStack() as stack:

        def start() -> ProcessPoolExecutor:
            cache = stack.enter_context(tempfile.TemporaryDirectory()) if is_timed else None
            process = ProcessPoolExecutor(1, get_context("spawn"), _prepare, (args.device, cache))
            return stack.enter_context(process)

        processes = {name: start() for name in models} if is_timed else dict.fromkeys(models, start())
        for case in load_cases(args):
            cases.append(case.name)
            for name, process in processes.items():
                if (name, case.name) not in done:
                    rows = process.submit(_rows, measure, name, case, args.device).result()
                    with args.out.open("a") as file:
                        print(*map(json.dumps, rows), sep="\n", file=file)
    found = pd.DataFrame(_read(args.out))
    return found[found["model"].isin(models) & found["case"].isin(cases)]


def _read(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def _prepare(device: str, cache: str | None) -> None:
    os.environ |= {"JAX_PLATFORMS": device} | ({"XDG_CACHE_HOME": cache} if cache else {})
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The other models need the card too.
    if device == "cpu":
        os.environ["PJRT_NPROC"] = "1"
    warnings.simplefilter("ignore")
    logging.getLogger("lsam").setLevel(logging.ERROR)


def _rows(measure: Measure, name: str, case: Case, device: str) -> list[dict]:
    return [{"case": case.name, "model": name} | row for row in measure(name, case, device)]
