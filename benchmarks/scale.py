"""How a search scales: the driver over 10,000 trials, busy workers, ASHA's saving, and plain Tune."""

import argparse
import os
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from lsam.storage import Store
from lsam.study.agenda import Agenda
from lsam.study.file import Study
from lsam.study.grid import plan_grid
from lsam.study.jobs import Trial as TrialJob
from lsam.study.plan import Plan
from lsam.study.records import Records
from lsam.study.results import read_trials
from lsam.study.worker import Site, Worker
from ray_jobs.cluster import connect

NEAR = 1.01
BUNDLED = [f"sklearn:{name}" for name in ("iris", "wine", "breast_cancer", "diabetes")]


def searches_of(datasets: list[str], folds: int, **keys: object) -> Plan:
    """The searches of the first `folds` of five folds, and no cells."""
    plan = plan_grid(Study.model_validate({"datasets": datasets, "folds": 5, **keys}), Path())
    searches = {name: search for name, search in plan.searches.items() if search.fold.index < folds}
    return Plan(plan.datasets, searches)


def run(plan: Plan, folder: str, watch: Callable[[Agenda], None] = lambda agenda: None) -> tuple[float, list]:
    """The seconds that the Tuner took, workers' start-up included, and each search's trials."""
    from ray_jobs.resources import Resources
    from ray_jobs.tuner import run_agenda

    records = Records(Store(folder))
    plan.publish(records)
    agenda, start = Agenda(plan, records), time.perf_counter()
    run_agenda(agenda, Site(location=folder, run="benchmark"), Resources(), lambda: watch(agenda))
    return time.perf_counter() - start, [trials for _, trials in read_trials(records, plan.outline())]


def driver(args: argparse.Namespace, folder: str) -> None:
    """Trials so short that the driver is the limit: one LightGBM model of three trees."""
    keys = {"methods": ["lightgbm"], "inner_folds": 1, "settings": {"lightgbm": {"rounds": 3}}}
    plan, marks = searches_of(BUNDLED, 5, trials=args.trials // 20, **keys), {}

    def watch(agenda: Agenda) -> None:
        done = plan.n_trials - agenda.n_trials_left
        marks.setdefault(
            -(-done * 10 // plan.n_trials) - (done < plan.n_trials),
            (time.perf_counter(), time.process_time()),
        )

    run(plan, folder, watch)
    wall, cpu = 1000 * np.diff([marks[tenth] for tenth in range(11)], axis=0).T / (plan.n_trials / 10)
    print(f"ms per trial in each tenth: {wall.round()}; of the driver's CPU: {cpu.round()}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{plan.n_trials:,} trials; last tenth over first {wall[-1] / wall[0]:.2f}; peak {peak:.2f} GB")


def search(args: argparse.Namespace, folder: str) -> None:
    """Real LSAM searches, with ASHA and without; then the first trials again under plain Tune."""
    import ray
    from ray import tune

    n_workers, results = ray.cluster_resources()["CPU"], {}
    for asha in (True, False):
        plan = searches_of(args.tables, 1, methods=["lsam"], trials=args.trials, asha=asha)
        wall, searches = results[asha] = run(plan, folder)
        trials = [trial for search in searches for trial in search]
        busy = sum(trial["seconds"] for trial in trials) / wall / n_workers
        best = [min(trial["loss"] for trial in search if trial["state"] == "finished") for search in searches]
        print(
            f"ASHA {asha}: {sum(trial['curve'][-1][0] for trial in trials):,} steps, "
            f"best losses {np.round(best, 4)}, "
            f"{3600 * len(trials) / wall:,.0f} trials an hour, workers in trials {busy:.0%} of the time",
            flush=True,
        )

    for table, with_asha, without in zip(args.tables, results[True][1], results[False][1], strict=True):
        goal = NEAR * min(trial["loss"] for trial in without if trial["state"] == "finished")
        spent = [_steps_to_reach(goal, with_asha), sum(trial["curve"][-1][0] for trial in without)]
        print(
            f"{Path(table).stem}: within 1% of the best without it in {spent[0] / spent[1]:.2f} of its steps"
        )

    def plain(config: dict) -> None:
        os.environ |= {"JAX_ENABLE_COMPILATION_CACHE": "false", "PJRT_NPROC": "1"}
        *_, last = Worker(Site(location=folder, run="benchmark")).run(config["job"])
        tune.report({"loss": last.record["loss"]})

    # Every fourth trial of the searches without ASHA, each run to its end.
    pairs = [
        (search, trial)
        for search, trials in zip(plan.searches.values(), searches, strict=True)
        for trial in trials[::4]
    ]
    jobs = [
        TrialJob(
            name="plain", fold=search.fold, method="lsam", settings=(trial["setting"],), inner_folds=None
        )
        for search, trial in pairs
    ]
    start = time.perf_counter()
    tune.Tuner(
        plain,
        param_space={"job": tune.grid_search(jobs)},
        run_config=tune.RunConfig(storage_path=folder, verbose=0),
    ).fit()
    print(f"Plain Tune: {3600 * len(jobs) / (time.perf_counter() - start):,.0f} trials an hour")


def _steps_to_reach(goal: float, trials: list[dict]) -> float:
    spent = 0
    for trial in sorted(trials, key=lambda trial: trial["number"]):
        spent += trial["curve"][-1][0]
        if trial["state"] == "finished" and trial["loss"] <= goal:
            return spent
    return np.inf


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for function, n_trials in ((driver, 10_000), (search, 40)):
        command = commands.add_parser(function.__name__, help=function.__doc__)
        command.add_argument("--trials", type=int, default=n_trials)
        command.set_defaults(run=function)
    commands.choices["search"].add_argument(
        "tables", nargs="+", help="files whose label is the column `target`"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch  # An empty compile cache.
        with connect(None):
            arguments.run(arguments, str(Path(scratch, "study")))
