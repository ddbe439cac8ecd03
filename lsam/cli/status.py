"""`lsam status`: a study's progress, failures and best trials, while it runs or afterwards."""

import argparse
import json
import re
from collections import Counter
from pathlib import Path
from typing import Any, TextIO

from lsam.cli.display import print_table
from lsam.storage import Store
from lsam.study.records import Records
from lsam.study.results import Results, read_trials
from lsam.study.results import status as summarise
from lsam.terminal import printable

MAX_ROWS, MAX_TRACEBACKS = 40, 3


def status(args: argparse.Namespace) -> None:
    records = Records(Store(args.folder, patience=0))
    results = Results.read(records)
    state = summarise(records, results)
    if args.tensorboard:
        _write_curves(records, results, Path(args.tensorboard).expanduser())
    if args.json:
        print(json.dumps(state, indent=1))
        return
    for kind in ("trials", "cells"):
        counts = [f"{count:,} {name}" for name, count in state[kind].items() if name != "total"]
        print(f"{state[kind]['total']:,} {kind}: {', '.join(counts)}")
    print()
    rows = []
    for search in state["searches"]:
        n_ended = sum(n for name, n in search["trials"].items() if name not in ("running", "waiting"))
        best = (search["best"]["number"], f"{search['best']['loss']:.4f}") if search["best"] else ("", "")
        winner = search["winner"] or {"trials": (), "kept_defaults": False}
        chosen = "the defaults" if winner["kept_defaults"] else ", ".join(map(str, winner["trials"]))
        rows.append((_name(search), f"{n_ended:,}", *best, chosen))
    if rows:
        title = "Searches" + f" (the first {MAX_ROWS}; --json has all)" * (len(rows) > MAX_ROWS)
        print_table(
            title, ["search", "trials ended", "best trial", "its validation loss", "chosen"], rows[:MAX_ROWS]
        )
    print_failures(state["failures"])
    traced = {failure["traceback"]: failure for failure in state["failures"] if failure.get("traceback")}
    for text, failure in list(traced.items())[:MAX_TRACEBACKS]:
        print(printable(f"{_name(failure)}, on {failure['node']}:"))
        print(
            *(" " * (len(line) - len(line.lstrip())) + printable(line) for line in text.splitlines()),
            "",
            sep="\n",
        )


def print_failures(failures: list[dict[str, Any]], file: TextIO | None = None) -> None:
    """Print a table of the failures, with one line for each distinct error."""
    kinds = [("trial" if "trial" in failure else "cell", failure["error"]) for failure in failures]
    example = dict(zip(kinds, failures, strict=True))
    rows = [(key[0], n, _name(example[key]), key[1]) for key, n in Counter(kinds).most_common(MAX_ROWS)]
    if rows:
        print_table("Failures", ["what", "count", "such as", "error"], rows, file)


def _name(labels: dict[str, Any]) -> str:
    parts = [labels[name] for name in ("dataset", "missingness", "imputer", "method")]
    return " ".join([*(part for part in parts if part != "none"), f"fold {labels['fold']}"])


def _write_curves(records: Records, results: Results, folder: Path) -> None:
    """Write each trial's learning curve as a TensorBoard run, replacing that of an earlier export."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import RecordWriter
    from tensorboardX.summary import scalar

    for search, trials in read_trials(records, results.outline):
        for trial in (trial for trial in trials if "curve" in trial):
            run = folder / re.sub(r"[^\w-]+", "_", _name(search["labels"])) / str(trial["number"])
            run.mkdir(parents=True, exist_ok=True)
            writer = RecordWriter(str(run / "events.out.tfevents.lsam"))
            for step, loss in trial["curve"]:
                writer.write(Event(step=step, summary=scalar("held_out_loss", loss)).SerializeToString())
            writer.close()
