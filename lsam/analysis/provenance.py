"""The sections of a report that say how a study ran: its cost, failures, tables, settings and versions."""

import json
from collections import defaultdict
from collections.abc import Iterator

from lsam.analysis.section import Rounded, Section
from lsam.study.records import Record, Records
from lsam.study.results import Results, Searches

CHAPTER = "How it ran"


def sections(results: Results, searches: Searches, records: Records) -> Iterator[Section]:
    yield _cost(results, searches, records)
    yield _failures(results, searches)
    if tables := results.outline.get("tables"):
        yield _tables(results, tables)
    for key, title in (("study", "Settings and seed"), ("methods", "Methods"), ("versions", "Versions")):
        if entries := results.outline.get(key):
            texts = (value if isinstance(value, str) else json.dumps(value) for value in entries.values())
            rows = list(zip(entries, texts, strict=True))
            yield Section(title, "", ["name", "value"], rows, name=key, chapter=CHAPTER)


def _cost(results: Results, searches: Searches, records: Records) -> Section:
    spent = defaultdict(list)
    for cell in results.cells:
        spent[cell["method"], "cells"].append(cell)
    for search, trials in searches:
        spent[search["labels"]["method"], "trials"] += [trial for trial in trials if "seconds" in trial]
    imputers = {
        cell["fold"]: cell["labels"]["imputer"]
        for cell in results.outline["cells"]
        if "fold" in cell and cell["labels"]["imputer"] != "none"
    }
    for name, fold in records.get_many(imputers).items():
        spent[imputers[name], "imputations"].append({"cpu_seconds": fold.get("imputer_cpu_seconds")})

    rows = []
    for (name, kind), jobs in spent.items():
        known = ([job[c] for job in jobs if job.get(c) is not None] for c in ("seconds", "cpu_seconds"))
        wall, cpu = (sum(times) / len(times) if times else float("nan") for times in known)
        hours = cpu * len(jobs) / 3600
        rows.append([name, kind, len(jobs), *(Rounded(time, ",.2f") for time in (wall, cpu, hours))])
    header = ["what", "jobs", "count", "seconds each", "CPU seconds each", "CPU hours"]
    text = (
        "Compiling is included. A job that resumed counts only its last part, and a GPU's work is no CPU's."
    )
    return Section("Cost", text, header, rows, name="cost", chapter=CHAPTER)


def _failures(results: Results, searches: Searches) -> Section:
    header = ["dataset", "missingness", "gap_rate", "column_share", "imputer", "method", "fold", "error"]
    n_trials = sum(trial["state"] == "failed" for _, trials in searches for trial in trials)
    text = f"{len(results.failures):,} cells and {n_trials:,} trials failed."
    rows = [[failure.get(name, "") for name in header] for failure in results.failures]
    return Section("Failed cells", text, header, rows, name="failures", chapter=CHAPTER)


def _tables(results: Results, tables: Record) -> Section:
    rows = [
        [name, *(Rounded(value) if isinstance(value, float) else value for value in traits.values())]
        for name, traits in tables.items()
    ]
    absent = results.outline["absent"]
    text = f"Left out, for want of a copy: {', '.join(absent)}." * bool(absent)
    header = ["table", *next(iter(tables.values()))]
    return Section("Tables", text, header, rows, name="tables", chapter=CHAPTER)
