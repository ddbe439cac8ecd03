"""How a search scales: the driver over 10,000 trials, busy workers, ASHA's saving, and plain Tune."""

import argparse
import os
import resource
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from lsam.storage import Store
from lsam.study.agenda import Agenda
from lsam.study.file import Study
from lsam.study.grid import plan_grid
from lsam.study.plan import Plan, SearchPlan
from lsam.study.proposals import distributions
from lsam.study.records import Records
from lsam.study.results import read_trials
from lsam.study.worker import Site
from ray_jobs.cluster import connect
from ray_jobs.schedulers import TuneScheduler

SMALL = {"d_model": [32], "n_layers": [2], "steps": {"low": 300, "high": 1200, "log": True}}  # A quick space.
BUNDLED = [f"sklearn:{name}" for name in ("iris", "wine", "breast_cancer", "diabetes")]


def searches_of(datasets: list[str], folds: int, **keys: object) -> Plan:
    """The searches of the first `folds` of five folds, and no cells."""
    plan = plan_grid(Study.model_validate({"datasets": datasets, "folds": 5, **keys}), Path())
    searches = {name: search for name, search in plan.searches.items() if search.fold.index < folds}
    return Plan(plan.datasets, searches=searches)


def run(plan: Plan, folder: str, watch: Callable[[Agenda], None] = lambda agenda: None) -> tuple[float, list]:
    """The seconds that the Tuner took, workers' start-up included, and each search's trials."""
    from ray_jobs.nodes import NodeWatch
    from ray_jobs.resources import Resources
    from ray_jobs.tuner import run_agenda

    records = Records(Store(folder))
    plan.publish(records)
    agenda, start = Agenda(plan, records, TuneScheduler), time.perf_counter()
    site, nodes = Site(location=folder, run="benchmark"), NodeWatch(records, 0, uses_jax=True)
    run_agenda(agenda, site, Resources(), nodes, lambda: watch(agenda))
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
    """Real LSAM searches from an empty compile cache: a study with ASHA and without, and plain Tune."""
    import ray

    n_workers = ray.cluster_resources()["CPU"]
    for asha in (True, False):
        shutil.rmtree(Path(os.environ["XDG_CACHE_HOME"], "lsam"), ignore_errors=True)
        plan = searches_of(
            args.tables, 1, methods=["lsam"], trials=args.trials, asha=asha, space={"lsam": SMALL}
        )
        wall, searches = run(plan, folder)
        trials = [trial for search in searches for trial in search]
        best = [min(trial["loss"] for trial in search if trial["state"] == "finished") for search in searches]
        n_steps, seconds = (
            sum(trial["curve"][-1][0] for trial in trials),
            sum(trial["seconds"] for trial in trials),
        )
        _print(f"A study, ASHA {asha}", len(trials), wall, n_steps, seconds / wall / n_workers, best)

    shutil.rmtree(Path(os.environ["XDG_CACHE_HOME"], "lsam"), ignore_errors=True)
    start = time.perf_counter()
    grids = [_plain_tune(search, folder) for search in plan.searches.values()]
    wall, last = time.perf_counter() - start, [result.metrics for grid in grids for result in grid]
    n_steps, seconds = (sum(report[name] for report in last) for name in ("step", "time_total_s"))
    best = [grid.get_best_result().metrics["validation_loss"] for grid in grids]
    _print("Plain Tune", len(last), wall, n_steps, seconds / wall / n_workers, best)


def _plain_tune(search: SearchPlan, folder: str) -> Any:
    """A Tuner as its competent user sets it up: ASHA, Optuna, reused actors and JAX's compile cache."""
    import optuna
    from ray import tune
    from ray.tune.search.optuna import OptunaSearch

    from ray_jobs import LSAMTrainable

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    config = tune.TuneConfig(
        metric="validation_loss",
        mode="min",
        num_samples=search.n_trials,
        search_alg=OptunaSearch(distributions(search.space), "validation_loss", "min", seed=0),
        scheduler=tune.schedulers.ASHAScheduler("progress", max_t=1, grace_period=0.111, reduction_factor=3),
        reuse_actors=True,
    )
    no_checkpoints = tune.CheckpointConfig(checkpoint_at_end=False)
    where = tune.RunConfig(storage_path=folder, verbose=0, checkpoint_config=no_checkpoints)
    shards = {"shards": f"{folder}/{search.fold.name}/train"}
    return tune.Tuner(LSAMTrainable, param_space=shards, tune_config=config, run_config=where).fit()


def _print(name: str, n_trials: int, wall: float, n_steps: int, busy: float, best: list[float]) -> None:
    print(
        f"{name}: {3600 * n_trials / wall:,.0f} trials an hour, {n_steps:,} steps, "
        f"workers in trials {busy:.0%} of the time, best losses {np.round(best, 4)}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for function, n_trials in ((driver, 10_000), (search, 40)):
        command = commands.add_parser(function.__name__, help=function.__doc__)
        command.add_argument("--trials", type=int, default=n_trials)
        command.set_defaults(run=function)
    commands.choices["search"].add_argument(
        "tables",
        nargs="+",
        type=lambda name: str(Path(name).resolve()),
        help="files whose label is the column `target`",
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch  # An empty compile cache.
        os.environ["RAY_AIR_NEW_OUTPUT"] = "0"  # Or plain Tune would print its tables.
        with connect(None):
            arguments.run(arguments, str(Path(scratch, "study")))
