"""`lsam report`: a study's tables, tests and figures, as one page with files for a paper beside it."""

import argparse

from lsam.analysis import comparisons, planned, provenance, searches
from lsam.analysis.export import check_report, write_report
from lsam.analysis.scores import Scores
from lsam.analysis.section import Section
from lsam.cli.display import print_sections
from lsam.errors import InputError
from lsam.paper import meta
from lsam.paper.published import beside
from lsam.storage import Store
from lsam.study.records import Records
from lsam.study.results import Results, read_trials

NAME = "report"


def report(args: argparse.Namespace) -> None:
    records, out = Records(Store(args.source, patience=0)), Store(args.out or args.source, patience=0)
    results, notes, about_run = None, list[str](), list[Section]()
    if records.store.is_file():
        if not args.out or args.published:
            raise InputError(f"{args.source} is a file, which needs --out and takes no --published.")
    else:
        results = Results.read(records)
        trials, n_cells = read_trials(records, results.outline), len(results.outline["cells"])
        about_run = list(searches.sections(results, trials))
        if not (results.cells or about_run):
            raise InputError(f"{args.source} has no finished cell yet; lsam status shows why.")
        about_run += provenance.sections(results, trials, records)
        notes = [f"{results.n_missing:,} of {n_cells:,} cells are missing."] * bool(results.n_missing)
        notes += filter(None, [results.about_defaults])
    check_report(out, NAME)

    # The folder of `lsam tune`, or of a study with no cell yet.
    if results and all("model" in record for record in results.records):
        write_report(out, NAME, "Search", about_run, notes)
    else:
        scores = Scores.of(results.cells, results.outline) if results else Scores.read(args.source)
        summary = list(comparisons.win_counts(scores))
        if results and args.published:
            summary.append(beside(results, records, Scores.read(args.published)))
        sections = [
            *summary,
            *planned.sections(scores, args.count_once),
            *comparisons.by_rate(scores),
            *comparisons.by_condition(scores),
        ]
        sections += comparisons.fold_spread(scores)
        if results and (tables := results.outline.get("tables")):
            sections += meta.sections(scores, tables)
        basis = (
            f"From {len(scores.cells):,} cells on {scores.cells['dataset'].nunique():,} tables. A score is "
            "a table's mean over the folds that all its contenders finished. Every test counts tables."
        )
        write_report(out, NAME, " against ".join(scores.methods), sections + about_run, [*notes, basis])
        print_sections(summary)
    print(*notes, f"The report is {out}/{NAME}.html; {NAME}/ has its tables and figures.", sep="\n")
