"""Run a study from Python, and the steps that `lsam grid` shares with that."""

import logging
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lsam.cli.signals import signals_as_interrupts
from lsam.errors import InputError
from lsam.plugin_code import importing_from
from lsam.study import tables
from lsam.study.csv_files import (
    RESULTS_FILE,
    check_results_file,
    check_trials_file,
    store_results,
    store_trials,
)
from lsam.study.file import make_study, read_study
from lsam.study.frames import StudyFrames, load_study
from lsam.study.grid import plan_grid
from lsam.study.outline import get_outline
from lsam.study.plan import Plan
from lsam.study.records import Records
from lsam.study.results import Results
from ray_jobs.cluster import is_connected
from ray_jobs.driver import open_folder, run_plan
from ray_jobs.options import RunOptions

logger = logging.getLogger("lsam.ray")


def run_study(
    study: str | Path | Mapping[str, Any],
    out: str | Path,
    *,
    only: Sequence[str] = (),
    tables: str | Path | None = None,
    **options: Any,
) -> StudyFrames:
    """Run a study file, or a dict of its keys, as `lsam grid` would, and return `load_study(out)`.

    It uses the caller's Ray if one is running. `options` are the command's, such as `gpus_per_trial` and
    `time_budget`, with times in seconds. If a cell fails, it raises `InputError` once the others are done.
    """
    request = Request(study, str(out), [only] if isinstance(only, str) else only, tables)
    if is_connected():
        _run(request, RunOptions(**options))
    else:
        _run_in_a_new_process(request, RunOptions(**options))
    return load_study(out)


@dataclass(frozen=True)
class Request:
    """Which study to run, and where."""

    study: str | Path | Mapping[str, Any]
    out: str
    only: Sequence[str] = ()
    tables: str | Path | None = None
    changes: Sequence[str] = ()  # Lines of TOML.

    @contextmanager
    def planned(self) -> Iterator[tuple[Plan, Records]]:
        """The plan and its folder. Within the context, plug-ins beside the study file can be imported."""
        given = self.study if isinstance(self.study, Mapping) else Path(self.study).expanduser()
        with importing_from(folder := given.parent if isinstance(given, Path) else Path()):
            if isinstance(given, Path):
                study = read_study(given, self.changes)
            else:
                study = make_study(dict(given), self.changes, "The study")
            absent = list[str]()
            if self.only:
                study = tables.only(study, self.only)
            if self.tables:
                study, absent = tables.from_folder(study, Path(self.tables).expanduser())
            records = open_folder(self.out, (RESULTS_FILE,))
            check_results_file(records)
            check_trials_file(records)
            plan = plan_grid(study, folder, absent, records.store)
            if self.only or absent:
                plan.about["partial"] = True
            yield plan, records


def store_tables(plan: Plan, records: Records) -> Results | None:
    """Write results.csv and trials.csv, unless the run was interrupted before this study began."""
    stored = {cell["name"] for cell in (get_outline(records) or {}).get("cells", ())}
    if not stored.issuperset(refit.name for refit in plan.refits):
        return None
    results = store_results(records)
    store_trials(records)
    return results


def _run(request: Request, options: RunOptions) -> None:
    started = time.time()
    with request.planned() as (plan, records):
        run_plan(plan, records, options, started)
        store_tables(plan, records)
        results = Results.read(records, plan.outline())
        if results.about_defaults:
            logger.warning(results.about_defaults)
        if n_unfinished := results.n_missing - len(failures := results.failures):
            logger.warning(f"Time ran out with {n_unfinished:,} cells to go; the same call continues.")
        if failures:
            raise InputError(
                f"{len(failures):,} of {len(plan.refits):,} cells failed, and load_study gives the others. "
                f"The first: {failures[0]['error']}"
            )


def _run_in_a_new_process(request: Request, options: RunOptions) -> None:
    """A process reads Ray's environment once, so ours would change any Ray that the caller starts later."""
    with tempfile.TemporaryDirectory(prefix="lsam-") as scratch:
        (mailbox := Path(scratch, "call")).write_bytes(pickle.dumps((request, options)))
        paths = {"PYTHONPATH": os.pathsep.join(str(Path(path).absolute()) for path in sys.path)}
        with subprocess.Popen([sys.executable, "-m", __name__, mailbox], env=os.environ | paths) as driver:
            try:
                driver.wait()
            finally:  # A notebook interrupts this process alone.
                driver.terminate()
                driver.wait()
        if driver.returncode:
            raise RuntimeError(
                f"The study's driver ended with status {driver.returncode}; its output says why."
            )
        if error := pickle.loads(mailbox.read_bytes()):
            raise error


def _answer(mailbox: Path) -> None:
    outcome = None
    try:
        with signals_as_interrupts():
            _run(*pickle.loads(mailbox.read_bytes()))
    except (InputError, OSError, KeyboardInterrupt) as error:
        outcome = error
    mailbox.write_bytes(pickle.dumps(outcome))


if __name__ == "__main__":
    _answer(Path(sys.argv[1]))
