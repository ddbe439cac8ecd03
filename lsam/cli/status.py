"""`lsam status`: a study's progress, failures and best trials, while it runs or afterwards."""

from __future__ import annotations

import argparse
import json
import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from lsam.cli.display import print_table
from lsam.cli.options import Commands

if TYPE_CHECKING:
    from lsam.study.records import Records
    from lsam.study.results import Results

MAX_ROWS = 40


def add_command(commands: Commands) -> None:
    summary = "a study's progress, failures and best trials"
    parser = commands.add_parser("status", help=f"show {summary}", description=f"Show {summary}.")
    parser.add_argument("folder", metavar="DIR", help="the --out of lsam grid or lsam tune")
    parser.add_argument("--json", action="store_true", help="print all of it as JSON")
    parser.add_argument("--tensorboard", metavar="LOGDIR", help="also write the trials' learning curves here")
    parser.set_defaults(handler=show)


def show(args: argparse.Namespace) -> None:
    from lsam.storage import Store
    from lsam.study.records import Records
    from lsam.study.results import Results, status

    records = Records(Store(args.folder, patience=0))
    results = Results.read(records)
    state = status(records, results)
    if args.tensorboard:
        _write_curves(records, results, Path(args.tensorboard).expanduser())
    if args.json:
        print(json.dumps(state, indent=1))
        return
    for kind in ("trials", "cells"):
        counts = [f"{count:,} {name}" for name, count in state[kind].items() if name != "total"]
        print(f"{state[kind]['total']:,} {kind}: {', '.join(counts)}")
    print()
    rows = [
        (
            _name(search),
            f"{sum(n for own, n in search['trials'].items() if own not in ('running', 'waiting')):,}",
            *((search["best"]["number"], f"{search['best']['loss']:.4f}") if search["best"] else ("", "")),
        )
        for search in state["searches"]
    ]
    if rows:
        title = "Searches" + f" (the first {MAX_ROWS}; --json has all)" * (len(rows) > MAX_ROWS)
        print_table(title, ["search", "trials ended", "best trial", "its held-out loss"], rows[:MAX_ROWS])
    print_failures(state["failures"])


def print_failures(failures: list[dict[str, Any]], file: TextIO | None = None) -> None:
    """One line for each distinct error."""
    kinds = [("trial" if "trial" in failure else "cell", failure["error"]) for failure in failures]
    example = dict(zip(kinds, failures, strict=True))
    rows = [(key[0], n, _name(example[key]), key[1]) for key, n in Counter(kinds).most_common(MAX_ROWS)]
    if rows:
        print_table("Failures", ["what", "count", "such as", "error"], rows, file)


def _name(labels: dict[str, Any]) -> str:
    parts = [
        labels[name] for name in ("dataset", "missingness", "imputer", "method") if labels[name] != "none"
    ]
    return " ".join([*parts, f"fold {labels['fold']}"])


def _write_curves(records: Records, results: Results, folder: Path) -> None:
    """A TensorBoard run for each trial, whose one file the next export replaces."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import RecordWriter
    from tensorboardX.summary import scalar

    from lsam.study.results import read_trials

    for search, trials in read_trials(records, results.outline):
        for trial in (trial for trial in trials if "curve" in trial):
            run = folder / re.sub(r"[^\w-]+", "_", _name(search["labels"])) / str(trial["number"])
            run.mkdir(parents=True, exist_ok=True)
            writer = RecordWriter(str(run / "events.out.tfevents.lsam"))
            for step, loss in trial["curve"]:
                writer.write(Event(step=step, summary=scalar("held_out_loss", loss)).SerializeToString())
            writer.close()
