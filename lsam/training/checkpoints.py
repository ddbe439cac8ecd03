"""Save a running loop to a store now and then, and continue it from there."""

from __future__ import annotations

import logging
import math
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lsam import storage
from lsam.errors import InputError, StorageError
from lsam.storage import Store, is_uri

if TYPE_CHECKING:
    from lsam.training.loop import State, Trainer

logger = logging.getLogger(__name__)

FOLDER, VERSION = "checkpoints", 1
FILE_NAME = r"\w+-\w+\.v\d+\.zip"  # Of a fit's checkpoint.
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
        from lsam.training.devices import agreed

        plans = [(plan.key, plan.seed) for plan in trainer.plans]
        name = f"{FOLDER}/{self.job}-{storage.digest(plans)}.v{VERSION}.zip"
        start, saved_at = trainer.start(), self._saved_at
        if (saved := self.store.read(name)) is not None:
            self.names.add(name)
            try:
                start = from_tree(archive.from_bytes(saved, name, like=to_tree(start)), start)
            except InputError as error:
                logger.warning(f"{error} That work starts again.")
            else:
                del saved
                self._on_resumed(start.step)
                yield start
        if agreed(start.step) != start.step:
            raise StorageError(f"The workers do not all see the same checkpoint in {self.store}.")
        for state in trainer.run(start):
            late, finished = time.time() > self.deadline, all(best.progress == 1 for best in state.best)
            if agreed(late or time.monotonic() - saved_at >= self.interval or bool(finished and self.names)):
                self._save(name, to_tree(trainer.on_host(state)))
                self._saved_at = saved_at = time.monotonic()
            if late and not finished:
                raise OutOfTime
            yield state

    def _save(self, name: str, tree: dict[str, Any]) -> None:
        import jax

        from lsam.training import archive

        if jax.process_index() == 0:
            with archive.packed(tree) as path:
                self.store.write(name, path)
        self.names.add(name)

    def _on_resumed(self, step: int) -> None:
        self.resumed_steps += step


class FitCheckpoints(Checkpoints):
    """The checkpoints of a fit, in a folder beside the model that it is to save."""

    def __init__(self, model: str | Path, interval: float) -> None:
        location, mark, query = str(model if is_uri(str(model)) else Path(model).resolve()).partition("?")
        super().__init__(Store(f"{location.rstrip('/')}.resume{mark}{query}"), "", interval)

    def begin(self, job: str) -> None:
        """`job` is a digest of all that decides the fit, besides its settings and seeds."""
        self.job, self._saved_at = job, time.monotonic()

    def clear(self) -> None:
        """Delete the checkpoints, and those of earlier fits to the same place."""
        for name in self.store.sizes(FOLDER, recursive=False):
            if re.fullmatch(FILE_NAME, name):
                self.store.delete(f"{FOLDER}/{name}")
        if folder := self.store.local:
            for path in (folder / FOLDER).glob(".*.tmp"):
                if re.fullmatch(rf"\.{FILE_NAME}\.\w+\.tmp", path.name):
                    shutil.rmtree(path)
            for empty in (folder / FOLDER, folder):
                with suppress(OSError):  # It is absent, or holds something else.
                    empty.rmdir()

    def _save(self, name: str, tree: dict[str, Any]) -> None:
        try:
            super()._save(name, tree)
        except StorageError as error:  # There may be room again by the end.
            logger.warning(f"{str(error).rstrip('.')}. Training goes on without a new checkpoint.")

    def _on_resumed(self, step: int) -> None:
        super()._on_resumed(step)
        logger.warning(f"Resumed training from the checkpoints in {self.store}.")


def to_tree(state: State) -> dict[str, Any]:
    """A state under the format's own names."""
    best = tuple(dict(zip(BEST, plan, strict=True)) for plan in state.best)
    return {"step": state.step, "weights": dict(zip(MEMBERS, state.members, strict=True)), "best": best}


def from_tree(tree: dict[str, Any], like: Any) -> State:
    best = tuple(like.best[0]._make(map(plan.get, BEST)) for plan in tree["best"])
    return like._make((tree["step"], like.members._make(map(tree["weights"].get, MEMBERS)), best))
