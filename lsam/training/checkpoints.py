"""Save a running loop to a store now and then, and continue it from there."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from lsam import storage
from lsam.errors import InputError
from lsam.storage import Store

if TYPE_CHECKING:
    from lsam.training.loop import State, Trainer

logger = logging.getLogger(__name__)

FOLDER, VERSION = "checkpoints", 1
# The format's names for the fields of a `TrainState` and of a `Best`.
MEMBERS = ("current", "average", "optimizer")
BEST = ("loss", "step", "weights", "outputs", "progress", "diverged")


class OutOfTime(Exception):
    """The deadline has passed, and the work so far is saved."""


class Checkpoints:
    """The checkpoints of one job. Each loop has one file, which its next checkpoint replaces."""

    def __init__(self, store: Store, job: str, interval: float, deadline: float = math.inf) -> None:
        self.store, self.job, self.interval, self.deadline = store, job, interval, deadline
        self.names: set[str] = set()  # To delete once the job's result is stored.
        self.resumed_steps = 0
        self._saved_at = time.monotonic()

    def run(self, trainer: Trainer) -> Iterator[State]:
        from lsam.training import archive

        plans = [(plan.key, plan.seed) for plan in trainer.plans]
        name = f"{FOLDER}/{self.job}-{storage.digest(plans)}.v{VERSION}.zip"
        start, saved_at = trainer.start(), self._saved_at
        if (saved := self.store.read(name)) is not None:
            self.names.add(name)
            try:
                start = _from_tree(archive.from_bytes(saved, name, like=_to_tree(start)), start)
            except InputError as error:
                logger.warning(f"{error} That work starts again.")
            else:
                self.resumed_steps += start.step
                yield start
        for state in trainer.run(start):
            late, finished = time.time() > self.deadline, all(best.progress == 1 for best in state.best)
            if late or time.monotonic() - saved_at >= self.interval or (finished and name in self.names):
                self.store.write(name, archive.to_bytes(_to_tree(trainer.on_host(state))))
                self.names.add(name)
                self._saved_at = saved_at = time.monotonic()
            if late and not finished:
                raise OutOfTime
            yield state


def _to_tree(state: State) -> dict[str, Any]:
    best = tuple(dict(zip(BEST, plan, strict=True)) for plan in state.best)
    return {"step": state.step, "weights": dict(zip(MEMBERS, state.members, strict=True)), "best": best}


def _from_tree(tree: dict[str, Any], like: Any) -> State:
    best = tuple(like.best[0]._make(map(plan.get, BEST)) for plan in tree["best"])
    return like._make((tree["step"], like.members._make(map(tree["weights"].get, MEMBERS)), best))
