"""The process that runs jobs, and turns their results and errors into events."""

import math
import socket
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from lsam import storage
from lsam.config import CHECKPOINT_SECONDS
from lsam.errors import InputError, StorageError
from lsam.plugin_code import NO_CODE, Code
from lsam.storage import Store
from lsam.study.events import Event, Failed, Halted, Paused, Rung
from lsam.study.folds import Folds
from lsam.study.jobs import Job, Workspace, checkpoint_prefix
from lsam.study.records import Records
from lsam.training.checkpoints import Checkpoints, OutOfTime

MAX_TRACEBACK = 8000  # Characters, from its end.
CLOCKS = {"seconds": time.perf_counter, "cpu_seconds": time.process_time}


@dataclass(frozen=True, kw_only=True)
class Site:
    """The store's location and the time limits, which all workers of one run share."""

    location: str
    run: str  # A token that names each node's cache.
    checkpoint_seconds: float = CHECKPOINT_SECONDS
    deadline: float = math.inf
    code: Code = NO_CODE

    @property
    def cache(self) -> Path:
        return Path(tempfile.gettempdir(), f"lsam-{self.run}")

    def install_code(self) -> None:
        """Make the plug-ins importable in a worker's process."""
        if self.code.sources:
            self.cache.mkdir(mode=0o700, exist_ok=True)
            self.code.install(self.cache / "code")


class Worker:
    def __init__(self, site: Site, n_threads: int = 1) -> None:
        self.site, self.n_threads = site, n_threads

    @cached_property
    def records(self) -> Records:
        """The study's records. The first job opens them, so an unreachable store is not seen as a crash."""
        return Records(Store(self.site.location))

    @cached_property
    def folds(self) -> Folds:
        return Folds(self.records, self.site.cache)

    def run(self, job: Job) -> Iterator[Event]:
        """Run a job and yield its events. Errors become `Failed`, or `Halted` if storage is at fault."""
        site, spent = self.site, dict.fromkeys(CLOCKS, 0.0)
        try:
            store = self.records.store
        except StorageError as error:
            yield Halted(str(error))
            return
        checkpoints = Checkpoints(store, checkpoint_prefix(job.name), site.checkpoint_seconds, site.deadline)
        events = job.run(Workspace(self.records, self.folds, checkpoints, self.n_threads))
        while True:
            starts = {name: clock() for name, clock in CLOCKS.items()}
            event = _next_event(events)
            spent = {name: spent[name] + clock() - starts[name] for name, clock in CLOCKS.items()}
            cost = spent | {"resumed_steps": checkpoints.resumed_steps}
            # A job may have failed because its method or JAX cannot be imported.
            with suppress(Exception) if isinstance(event, Failed) else nullcontext():
                cost |= job.hardware()
            yield replace(event, cost=cost, checkpoints=tuple(checkpoints.names))
            if not isinstance(event, Rung):
                return


def _next_event(events: Iterator[Event]) -> Event:
    try:
        return next(events)
    except OutOfTime:
        return Paused()
    except StorageError as error:
        return Halted(str(error))
    except Exception as error:
        if isinstance(error, OSError) and error.errno in storage.DISK_FULL:
            return Halted(f"A worker's disk is full: {error}")
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        line = kind + " ".join(str(error).split())[:500]
        return Failed(line, traceback.format_exc()[-MAX_TRACEBACK:], socket.gethostname())
