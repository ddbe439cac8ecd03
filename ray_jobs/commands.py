"""`lsam grid` and `lsam tune`."""

import argparse
import math
import sys
import time

from lsam.analysis.scores import Scores
from lsam.analysis.summary import mean_scores
from lsam.cli.display import SCORE_NAMES, number, print_table
from lsam.cli.fit import source_from
from lsam.cli.signals import interrupted_status
from lsam.cli.status import print_failures
from lsam.errors import StorageError
from lsam.presets import SETTINGS_FILE
from lsam.study.csv_files import RESULTS_FILE, check_trials_file, store_trials
from lsam.study.outline import get_outline
from lsam.study.plan import Plan
from lsam.study.records import MODEL, Records
from lsam.study.results import Results
from lsam.study.status import status
from lsam.study.tuning import plan_tune
from ray_jobs.driver import open_folder, run_plan
from ray_jobs.options import RunOptions
from ray_jobs.schedulers import check_schedulers
from ray_jobs.studies import Request, store_tables

FAILED, UNFINISHED = 1, 3


def grid(args: argparse.Namespace) -> int:
    started = time.time()
    with Request(args.study, args.out, args.only, args.tables, args.set).planned() as (plan, records):
        if args.dry_run:
            return _estimate(plan)
        results, code = _run(plan, records, args, started)
    if stored := store_tables(plan, records):
        for table in mean_scores(Scores.of(results.cells, results.outline)) if results.cells else ():
            print_table(table.title, table.header, table.rows)
        seconds = time.time() - started
        print(f"{len(stored.cells):,} cells are in {records.store}/{RESULTS_FILE} ({seconds:,.0f} s).")
    return _conclude(plan, results, records, code)


def tune(args: argparse.Namespace) -> int:
    started, records = time.time(), open_folder(args.out, (MODEL, SETTINGS_FILE))
    check_trials_file(records)
    plan = plan_tune(
        source_from(args),
        args.preset,
        args.trials,
        args.seed,
        records.store,
        metric=args.metric,
        space=args.space,
    )
    if args.dry_run:
        return _estimate(plan)
    results, code = _run(plan, records, args, started)
    if get_outline(records) == results.outline:
        store_trials(records)
    for model in results.cells:
        rows = [(label, number(model[name])) for name, label in SCORE_NAMES.items() if name in model]
        title = "On rows held out in turn (they chose the settings too, so these flatter)"
        print_table(title, ["score", "value"], rows)
        print(f"The model is in {records.store}/{MODEL}, beside its {SETTINGS_FILE}.")
    return _conclude(plan, results, records, code)


def _run(plan: Plan, records: Records, args: argparse.Namespace, started: float) -> tuple[Results, int]:
    """Run the plan. Return the results so far, and the exit status to use if some are missing."""
    code = UNFINISHED
    try:
        run_plan(plan, records, RunOptions.of(args), started)
    except KeyboardInterrupt:
        code = interrupted_status()
    except StorageError as error:
        problem = str(error).rstrip(".")
        raise StorageError(f"{problem}. Finished work is kept; the same command continues.") from None
    return Results.read(records, plan.outline()), code


def _conclude(plan: Plan, results: Results, records: Records, code: int) -> int:
    if code == UNFINISHED:
        print_failures(status(records, results)["failures"], sys.stderr)
    if results.about_defaults:
        print(results.about_defaults, file=sys.stderr)
    if not results.n_missing:
        return 0
    n_failed = len(results.failures)
    missing = f"{results.n_missing:,} of {len(plan.refits):,} {plan.product} are missing"
    print(f"lsam: {missing}, {n_failed:,} of them failed; the same command continues.", file=sys.stderr)
    return FAILED if n_failed and code == UNFINISHED else code


def _estimate(plan: Plan) -> int:
    check_schedulers(plan)
    rows = []
    for method in dict.fromkeys(cell.method for cell in plan.refits):
        searches = [search for search in plan.searches.values() if search.method == method]
        n_cells, hours = sum(cell.method == method for cell in plan.refits), plan.seconds(method) / 3600
        cost = "unknown" if math.isnan(hours) else f"{hours:,.0f}" if hours > 10 else f"{hours:.2g}"
        n_trials = sum(search.n_trials for search in searches)
        rows.append((method, f"{len(searches):,}", f"{n_trials:,}", f"{n_cells:,}", cost))
    title = f"{plan.n_trials:,} trials and {len(plan.refits):,} {plan.product}, if none is in the folder yet"
    print_table(title, ["method", "searches", "trials", plan.product, "CPU core-hours, roughly"], rows)
    return 0
