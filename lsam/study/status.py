"""How far a study has come, as `lsam status` tells it."""

from collections import Counter

from lsam.study.events import FAILURE_FIELDS
from lsam.study.records import CLUSTER, Record, Records
from lsam.study.results import Results, read_trials


def status(records: Records, results: Results | None = None) -> Record:
    results = results or Results.read(records)
    searches, failures, states = [], list(results.failures), Counter[str]()
    for number, (search, trials) in enumerate(read_trials(records, results.outline)):
        n_waiting = search["n_trials"] - len(trials)
        counts = Counter(trial["state"] for trial in trials) + Counter(waiting=n_waiting)
        states += counts
        finished = [trial for trial in trials if trial["state"] == "finished"]
        best = min(finished, key=lambda trial: trial["loss"], default=None)
        summary = best and {name: best[name] for name in ("number", "loss", "setting")}
        winner = results.winners.get(search["winner"])
        chosen = winner and {name: winner.get(name) for name in ("trials", "kept_defaults")}
        searches.append(
            search["labels"] | {"search": number, "trials": dict(counts), "best": summary, "winner": chosen}
        )
        failures += [
            search["labels"] | {"trial": trial["number"]} | {name: trial.get(name) for name in FAILURE_FIELDS}
            for trial in trials
            if trial["state"] == "failed"
        ]
    trial_counts = {state: states[state] for state in ("finished", "stopped", "failed", "running", "waiting")}
    n_cells, n_failed = len(results.outline["cells"]), len(results.failures)
    return {
        "cells": {"total": n_cells, "finished": len(results.cells), "failed": n_failed},
        "trials": {"total": states.total(), **trial_counts},
        "searches": searches,
        "failures": failures,
        "cluster": records.get(CLUSTER) or {"unfit": [], "waiting": [], "has_ended": None, "time": None},
    }
