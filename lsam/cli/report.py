"""`lsam report`: a study's tables, tests and figures, as one page with files for a paper beside it."""

import argparse

from lsam.analysis import comparisons, provenance
from lsam.analysis.export import check_report, write_report
from lsam.analysis.scores import Scores
from lsam.cli.display import print_sections
from lsam.errors import InputError
from lsam.paper import meta
from lsam.paper.published import beside
from lsam.storage import Store
from lsam.study.records import Records
from lsam.study.results import Results

NAME = "report"


def report(args: argparse.Namespace) -> None:
    records, out = Records(Store(args.source, patience=0)), Store(args.out or args.source, patience=0)
    if records.store.is_file():
        if not args.out or args.published:
            raise InputError(f"{args.source} is a file, which needs --out and takes no --published.")
        results, scores, notes = None, Scores.read(args.source), []
    else:
        results = Results.read(records)
        if any("model" in record for record in results.records):
            raise InputError(f"{args.source} is from lsam tune, with nothing to compare; try lsam status.")
        if not results.cells:
            raise InputError(f"{args.source} has no finished cell yet; lsam status shows why.")
        scores, tables = Scores.of(results.cells, results.outline), results.outline.get("tables")
        n_cells = len(results.outline["cells"])
        notes = [f"{results.n_missing:,} of {n_cells:,} cells are missing."] * bool(results.n_missing)
        notes += filter(None, [results.about_defaults])
    check_report(out, NAME)
    published = args.published and Scores.read(args.published)

    summary = list(comparisons.win_counts(scores))
    if results and published:
        summary.append(beside(results, records, published))
    sections = [*summary, *comparisons.by_rate(scores), *comparisons.by_condition(scores)]
    if results:
        sections += meta.sections(scores, tables) if tables else ()
        sections += provenance.sections(results, records)
    notes.append(
        f"From {len(scores.cells):,} cells on {scores.cells['dataset'].nunique():,} tables. A score is "
        "a table's mean over the folds that all its contenders finished. Every test counts tables."
    )
    write_report(out, NAME, " against ".join(scores.methods), sections, notes)
    print_sections(summary)
    print(*notes[:-1], f"The report is {out}/{NAME}.html; {NAME}/ has its tables and figures.", sep="\n")
