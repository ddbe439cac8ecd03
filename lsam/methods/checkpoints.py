"""Save a running loop to a store now and then, and continue it from there."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

from lsam import storage
from lsam.errors import InputError
from lsam.store import Store

if TYPE_CHECKING:
    from lsam.training.loop import State, Trainer

logger = logging.getLogger(__name__)

FOLDER, VERSION = "checkpoints", 1


class OutOfTime(Exception):
    """The deadline has passed, and the work so far is saved."""


class Checkpoints:
    """Those of one job. Each loop has one file, which its next checkpoint replaces."""

    def __init__(self, store: Store, job: str, interval: float, deadline: float = math.inf) -> None:
        self.store, self.job, self.interval, self.deadline = store, job, interval, deadline
        self.names: set[str] = set()  # To delete once the job's result is stored.
        self.resumed_steps = 0
        self._last = time.monotonic()

    def run(self, trainer: Trainer) -> Iterator[State]:
        from lsam.training import checkpoint

        plans = [(asdict(plan.setting), plan.seed) for plan in trainer.plans]
        name = f"{FOLDER}/{self.job}-{storage.digest(plans)}.v{VERSION}.zip"
        start = trainer.start()
        if (saved := self.store.read(name)) is not None:
            self.names.add(name)
            try:
                start = checkpoint.from_bytes(saved, name, like=start)
            except InputError as error:
                logger.warning(f"{error} That work starts again.")
            else:
                self.resumed_steps += start.step
                yield start
        for state in trainer.run(start):
            late, finished = time.time() > self.deadline, all(best.progress == 1 for best in state.best)
            if late or time.monotonic() - self._last >= self.interval or (finished and name in self.names):
                self.store.write(name, checkpoint.to_bytes(trainer.on_host(state)))
                self.names.add(name)
                self._last = time.monotonic()
            if late and not finished:
                raise OutOfTime
            yield state
