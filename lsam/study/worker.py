"""The process that runs jobs, and turns whatever befalls one into a message."""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lsam import storage
from lsam.config import CHECKPOINT_SECONDS
from lsam.errors import InputError, StorageError
from lsam.methods.checkpoints import Checkpoints, OutOfTime
from lsam.store import Store
from lsam.study.folds import Folds
from lsam.study.jobs import CLOCKS, Job, Message
from lsam.study.records import Records


@dataclass(frozen=True, kw_only=True)
class Site:
    """What every worker of one run is told."""

    location: str
    run: str  # A token that names each node's cache.
    checkpoint_seconds: float = CHECKPOINT_SECONDS
    deadline: float = math.inf

    @property
    def cache(self) -> Path:
        return Path(tempfile.gettempdir(), f"lsam-{self.run}")


class Worker:
    def __init__(self, site: Site, n_threads: int = 1) -> None:
        self.site, self.n_threads = site, n_threads

    @cached_property
    def records(self) -> Records:
        """Opened by the first job, so that a store that is down does not look like a crash."""
        return Records(Store(self.site.location))

    @cached_property
    def folds(self) -> Folds:
        return Folds(self.records, self.site.cache)

    def run(self, job: Job) -> Iterator[Message]:
        """Never raises: a job's failure is its own, and only the storage's halts the study."""
        site, spent = self.site, dict.fromkeys(CLOCKS, 0.0)
        try:
            store = self.records.store
        except StorageError as error:
            yield {"halt": str(error), "done": True}
            return
        checkpoints = Checkpoints(store, job.checkpoint, site.checkpoint_seconds, site.deadline)
        messages = job.run(self, checkpoints)
        while True:
            starts = {name: clock() for name, clock in CLOCKS.items()}
            try:
                message = next(messages)
            except OutOfTime:
                message = {"paused": True}
            except StorageError as error:
                message = {"halt": str(error)}
            except Exception as error:
                kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
                message = {"error": kind + " ".join(str(error).split())[:500]}
                if isinstance(error, OSError) and error.errno in storage.DISK_FULL:
                    message = {"halt": f"A worker's disk is full: {error}"}
            spent = {name: spent[name] + clock() - starts[name] for name, clock in CLOCKS.items()}
            done = "rung" not in message
            saved = {"checkpoints": sorted(checkpoints.names), "resumed_steps": checkpoints.resumed_steps}
            yield message | saved | spent | {"done": done}
            if done:
                return
