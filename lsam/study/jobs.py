"""The units of work in a study. A job runs on any worker, and needs nothing but the store."""

from __future__ import annotations

import math
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lsam import metrics, storage
from lsam.config import MODEL_FILE, SETTINGS_FILE, SETTINGS_FORMAT, SETTINGS_VERSION
from lsam.data.schema import Schema
from lsam.errors import InputError
from lsam.estimator.blend import choose, lead
from lsam.methods.attention import Attention
from lsam.methods.checkpoints import Checkpoints
from lsam.methods.protocol import Choices, Context
from lsam.methods.registry import get_method
from lsam.outcome import Outcome
from lsam.study.folds import Fold
from lsam.study.records import MODEL, Record

if TYPE_CHECKING:
    from lsam.study.worker import Worker

RUNGS = (1 / 9, 1 / 3)  # Shares of a trial's budget at which it is compared with the others.
MAX_BLENDED = 6
CLOCKS = {"seconds": time.perf_counter, "cpu_seconds": time.process_time}

# What a job tells the driver. The last is "done", with one of "record", "error", "halt" or "paused".
Message = dict[str, Any]


def checkpoint_prefix(name: str) -> str:
    return name.replace("/", "-")


def cost(message: Message) -> Record:
    """What a job has spent, for its record."""
    return {name: message[name] for name in (*CLOCKS, "resumed_steps") if name in message}


@dataclass(frozen=True, kw_only=True)
class Job:
    name: str  # Of the record that it leaves.
    fold: Fold = field(repr=False)

    @property
    def accelerated(self) -> bool:
        return False

    @property
    def checkpoint(self) -> str:
        return checkpoint_prefix(self.name)

    def run(self, worker: Worker, checkpoints: Checkpoints) -> Iterator[Message]:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Prepare(Job):
    def run(self, worker: Worker, checkpoints: Checkpoints) -> Iterator[Message]:
        worker.folds.prepare(self.fold)
        yield {"record": None}  # `prepare` has stored it.


@dataclass(frozen=True, kw_only=True)
class Training(Job):
    method: str
    settings: tuple[Choices, ...] = field(repr=False)
    inner_folds: int | None

    @property
    def accelerated(self) -> bool:
        return get_method(self.method).accelerated

    def context(self, worker: Worker, checkpoints: Checkpoints) -> Context:
        return Context(
            seed=self.fold.seed, n_folds=self.inner_folds, n_threads=worker.n_threads, checkpoints=checkpoints
        )

    @property
    def arrays(self) -> str:
        """Named for the settings too: two drivers may give one trial number different ones."""
        return f"{self.name}-{storage.digest(self.settings)}"


@dataclass(frozen=True, kw_only=True)
class Trial(Training):
    def run(self, worker: Worker, checkpoints: Checkpoints) -> Iterator[Message]:
        table, curve, rung = worker.folds.rows(self.fold, "train"), [], 0
        for report in get_method(self.method).trial(
            table, self.settings[0], self.context(worker, checkpoints)
        ):
            curve.append((report.step, report.loss))
            while rung < len(RUNGS) and RUNGS[rung] <= report.progress + 1e-9 < 1:
                rung += 1
                yield {"rung": rung, "loss": report.loss, "curve": list(curve)}
        arrays = worker.records.put_arrays(self.arrays, held=report.held, outputs=report.outputs.astype("f"))
        yield {"record": {"loss": report.loss, "curve": curve, **arrays}}


@dataclass(frozen=True, kw_only=True)
class Choose(Job):
    """Pick the finished trials whose blend has the least loss on the held-out rows."""

    trials: tuple[Record, ...] = field(repr=False)  # The best first.
    incumbents: tuple[Record, ...] = field(repr=False)  # They win unless they are clearly beaten.
    n_trials: int

    def run(self, worker: Worker, checkpoints: Checkpoints) -> Iterator[Message]:
        table = worker.folds.rows(self.fold, "train")
        found = [(trial, arrays) for trial in self.trials if (arrays := worker.records.get_arrays(trial))]
        if not found:
            raise InputError("The predictions of every finished trial are damaged.")
        outcome, held = Outcome.fit(table), table.without_features().take(found[0][1]["held"])
        outputs = [arrays["outputs"] for _, arrays in found]
        chosen = sorted({0, *choose(outcome, outputs, held, MAX_BLENDED)})
        trials = [found[index][0] for index in chosen]
        rivals = [own["outputs"] for trial in self.incumbents if (own := worker.records.get_arrays(trial))]
        luck = math.sqrt(2 * math.log(self.n_trials))  # About how far the best of so many leads by chance.
        if rivals and lead(outcome, [outputs[index] for index in chosen], rivals, held) <= luck:
            trials = list(self.incumbents)
        yield {
            "record": {"settings": [t["setting"] for t in trials], "trials": [t["number"] for t in trials]}
        }


@dataclass(frozen=True, kw_only=True)
class Cell(Training):
    def run(self, worker: Worker, checkpoints: Checkpoints) -> Iterator[Message]:
        train = worker.folds.rows(self.fold, "train")
        predict = get_method(self.method).fit(train, self.settings, self.context(worker, checkpoints))
        test = worker.folds.rows(self.fold, "test")
        predictions = predict(test)
        facts = {
            "achieved_gap_rate": worker.folds.record(self.fold)["achieved_gap_rate"],
            "n_train": len(train),
            "n_test": len(test),
        }
        arrays = worker.records.put_arrays(
            self.arrays, predictions=predictions, labels=test.y, weights=test.row_weights
        )
        scores = metrics.scores(predictions, test.y, test.weights)
        yield {"record": {"settings": list(self.settings), "values": scores | facts, **arrays}}


@dataclass(frozen=True, kw_only=True)
class FinalModel(Training):
    """Fit on every row, and leave a model that `lsam predict` reads."""

    roles: dict[str, str | None] = field(repr=False)
    parameters: dict[str, Any] = field(repr=False)  # Of an estimator, for reading the columns.

    def run(self, worker: Worker, checkpoints: Checkpoints) -> Iterator[Message]:
        from lsam.estimator.predictor import Predictor

        method, store = get_method(self.method), worker.records.store
        assert isinstance(method, Attention)
        table = worker.folds.rows(self.fold, "train")
        ensemble = method.ensemble(table, self.settings, self.context(worker, checkpoints))
        settings = list(self.settings)
        parameters = {"settings": settings, "n_folds": self.inner_folds, "random_state": self.fold.seed}
        schema = Schema.from_json(worker.folds.record(self.fold)["schema"])
        predictor = Predictor(
            schema, ensemble, self.roles, parameters | self.parameters | {"preset": method.preset}
        )
        if store.local:
            predictor.save(store.local / MODEL)
        else:
            with tempfile.TemporaryDirectory() as scratch:
                predictor.save(scratch)
                store.upload(Path(scratch), MODEL, last=MODEL_FILE)
        store.write(SETTINGS_FILE, storage.to_json(SETTINGS_FORMAT, SETTINGS_VERSION, {"settings": settings}))
        marks = worker.records.model_marks()
        yield {"record": {"settings": settings, "values": ensemble.scores, "model": marks}}
