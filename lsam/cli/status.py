"""`lsam status`: a study's progress, failures and best trials, while it runs or afterwards."""

import argparse
import json
import sys
import time
from collections import Counter
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, TextIO

from lsam.cli.display import print_table
from lsam.errors import InputError
from lsam.storage import PATIENCE_SECONDS, Store
from lsam.study.outline import title
from lsam.study.records import CLUSTER, PLAN, Records
from lsam.study.results import Results
from lsam.study.status import status as summarise
from lsam.study.tracking import Log, MlflowLog, TrialWatcher, log_to_tensorboard
from lsam.terminal import printable

MAX_ROWS, MAX_TRACEBACKS = 40, 3
FOLLOW_SECONDS = 3.0


def status(args: argparse.Namespace) -> None:
    records = Records(Store(args.folder, patience=0))
    if args.tensorboard or args.mlflow:
        _track(records, args)
    elif args.follow:
        raise InputError("--follow needs --tensorboard or --mlflow to write to.")
    state = summarise(records)
    if args.json:
        print(json.dumps(state, indent=1))
        return
    for kind in ("trials", "cells"):
        counts = [f"{count:,} {name}" for name, count in state[kind].items() if name != "total"]
        print(f"{state[kind]['total']:,} {kind}: {', '.join(counts)}")
    for line in (*state["cluster"]["waiting"], *state["cluster"]["unfit"]):
        print(printable(f"As of {state['cluster']['time']}: {line}"))
    print()
    rows = []
    for search in state["searches"]:
        n_ended = sum(n for name, n in search["trials"].items() if name not in ("running", "waiting"))
        best = (search["best"]["number"], f"{search['best']['loss']:.4f}") if search["best"] else ("", "")
        winner = search["winner"] or {"trials": (), "kept_defaults": False}
        chosen = "the defaults" if winner["kept_defaults"] else ", ".join(map(str, winner["trials"]))
        rows.append((search["search"], title(search), f"{n_ended:,}", *best, chosen))
    if rows:
        heading = "Searches" + f" (the first {MAX_ROWS}; --json has all)" * (len(rows) > MAX_ROWS)
        print_table(
            heading,
            ["no.", "search", "trials ended", "best trial", "its validation loss", "chosen"],
            rows[:MAX_ROWS],
        )
    print_failures(state["failures"])
    traced = {failure["traceback"]: failure for failure in state["failures"] if failure.get("traceback")}
    for text, failure in list(traced.items())[:MAX_TRACEBACKS]:
        print(printable(f"{title(failure)}, on {failure['node']}:"))
        print(
            *(" " * (len(line) - len(line.lstrip())) + printable(line) for line in text.splitlines()),
            "",
            sep="\n",
        )


def print_failures(failures: list[dict[str, Any]], file: TextIO | None = None) -> None:
    """Print a table of the failures, with one line for each distinct error."""
    kinds = [("trial" if "trial" in failure else "cell", failure["error"]) for failure in failures]
    example = dict(zip(kinds, failures, strict=True))
    rows = [(key[0], n, title(example[key]), key[1]) for key, n in Counter(kinds).most_common(MAX_ROWS)]
    if rows:
        print_table("Failures", ["what", "count", "such as", "error"], rows, file)


def _track(records: Records, args: argparse.Namespace) -> None:
    """Write the trials to TensorBoard and MLflow: once, or with --follow until the study ends."""
    if args.follow and not records.get(PLAN):
        print(f"Waiting for a study to start in {printable(records.store)}.", file=sys.stderr, flush=True)
        while not records.get(PLAN):
            time.sleep(FOLLOW_SECONDS)
    results, logs, watcher = Results.read(records), list[Log](), TrialWatcher(records)
    if args.tensorboard:
        logs.append(partial(log_to_tensorboard, Path(args.tensorboard).expanduser()))
    if args.mlflow:
        logs.append(MlflowLog(args.mlflow, Path(records.store.root).name))
    has_ended, records.store.patience = None, PATIENCE_SECONDS
    while True:
        for (search, trial), log in product(watcher.changed(results.outline), logs):
            log(search, trial)
        if not args.follow or has_ended or not results.n_missing:
            return
        time.sleep(FOLLOW_SECONDS)
        has_ended, results = (records.get(CLUSTER) or {}).get("has_ended"), Results.read(records)
