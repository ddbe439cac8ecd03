"""Run a plan from start to end: check the folder and the cluster, do what is left, and store the results."""

import math
import secrets
import sys
import time
from collections.abc import Callable

from lsam import storage
from lsam.errors import InputError
from lsam.methods.registry import is_lsam
from lsam.storage import Store
from lsam.study.agenda import Agenda
from lsam.study.outline import put_outline
from lsam.study.plan import Plan
from lsam.study.records import FORMAT, PLAN, VERSION, Records
from lsam.study.worker import Site
from lsam.study.write_behind import writing_behind
from lsam.terminal import Update, progress_bar
from ray_jobs.cluster import check_outlives_job, connect
from ray_jobs.options import RunOptions
from ray_jobs.schedulers import TuneScheduler, check_schedulers

SMALL_TABLE_CELLS = 5_000_000
LOG_SECONDS = 15.0


def open_folder(location: str, products: tuple[str, ...]) -> Records:
    """Open a study's folder. `products`, the files that the command replaces, may exist only in a study."""
    store = Store(location, patience=0)
    check_outlives_job(store)
    if store.local and store.local.is_file():
        raise InputError(f"--out {location} is a file; name a folder.")
    outline = store.read(f"{PLAN}.json")
    # Only the outline's start is compared, so that a truncated one still marks the folder as a study's.
    if outline is None or not storage.to_json(FORMAT, VERSION, {}).startswith(outline.partition(b",")[0]):
        for name in (f"{PLAN}.json", *products):
            if store.exists(name):
                raise InputError(f"{store}/{name} exists and is no study's; choose another --out.")
    records = Records(Store(location))
    records.get(PLAN)  # Refuses a later version's folder.
    return records


def run_plan(plan: Plan, records: Records, options: RunOptions, started: float) -> None:
    with writing_behind(records.store) as store:
        agenda = Agenda(plan, Records(store), TuneScheduler)
        if agenda.finished:
            put_outline(records, plan.outline())
            print("Everything is in the folder already; there is nothing to train.", file=sys.stderr)
        else:
            with connect(options.address):
                _run_on_ray(agenda, records, options, started)
        if agenda.finished and not agenda.n_failed:
            agenda.sweep()


def _run_on_ray(agenda: Agenda, records: Records, options: RunOptions, started: float) -> None:
    from ray_jobs import nodes, resources, tuner

    plan = agenda.plan
    check_schedulers(plan)
    site = Site(
        location=records.store.location,
        run=secrets.token_hex(8),
        checkpoint_seconds=options.checkpoint_every,
        deadline=started + options.time_budget,
        code=plan.code,
    )
    learners = [*plan.searches.values(), *plan.refits]
    accelerated = resources.choose_resources(
        options.cpus_per_trial,
        options.gpus_per_trial if any(fit.accelerated for fit in learners) else 0,
        is_small=all(fit.size.n_rows * fit.size.n_features < SMALL_TABLE_CELLS for fit in learners),
        wait=options.wait_for_nodes,
    )
    nodes.check_storage(site.location)
    watch = nodes.NodeWatch(
        agenda.records, options.wait_for_nodes, any(is_lsam(fit.method) for fit in learners)
    )
    try:
        plan.publish(records)
        with progress_bar("Running") as update:
            tuner.run_agenda(agenda, site, accelerated, watch, _reporter(agenda, update))
    finally:
        watch.close()
        if plan.code.sources or not records.store.local:
            nodes.clear_caches(site)


def _reporter(agenda: Agenda, update: Update) -> Callable[[], None]:
    """A function that reports progress: as a bar on a terminal, or as an occasional line in a log."""
    n_trials, n_refits = agenda.plan.n_trials, len(agenda.plan.refits)
    started, logged = time.monotonic(), -math.inf

    def report() -> None:
        nonlocal logged
        trials, refits = n_trials - agenda.n_trials_left, n_refits - agenda.n_refits_left
        now = time.monotonic()
        text = f"trials {trials:,}/{n_trials:,}, {agenda.plan.product} {refits:,}/{n_refits:,}"
        text += f", {agenda.n_failed:,} failed" * bool(agenda.n_failed)
        update((trials + refits) / (n_trials + n_refits), text)
        if not sys.stderr.isatty() and now - logged > LOG_SECONDS:
            print(f"{now - started:5.0f} s: {text}", file=sys.stderr, flush=True)
            logged = now

    return report
