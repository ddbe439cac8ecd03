"""The units of work in a study. A job runs on any worker, and needs nothing but the store."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from lsam import storage
from lsam.config import Choices
from lsam.errors import InputError
from lsam.estimator.blend import choose, count_best, lead
from lsam.methods.protocol import Context, Predict
from lsam.methods.registry import get_method, is_lsam
from lsam.presets import make_setting
from lsam.study.events import Event, Finished, Rung
from lsam.study.folds import Fold, Folds
from lsam.study.records import Record, Records
from lsam.table import Table
from lsam.tasks import fit_task
from lsam.tasks.metrics import as_loss, study_scorer
from lsam.training.checkpoints import Checkpoints
from lsam.training.health import describe_devices

RUNGS = (1 / 9, 1 / 3)  # Shares of a trial's budget at which it is compared with the others.
MAX_BLENDED = 6


class Workspace(NamedTuple):
    """The store, folds, checkpoints and threads that a worker gives a job."""

    records: Records
    folds: Folds
    checkpoints: Checkpoints
    n_threads: int


def checkpoint_prefix(name: str) -> str:
    return name.replace("/", "-")


@dataclass(frozen=True, kw_only=True)
class Job:
    name: str  # Also the name of the record that the job stores.
    title: str = ""  # For people.
    fold: Fold = field(repr=False)
    accelerated: bool = False  # Whether it asks for a GPU.

    @property
    def uses_jax(self) -> bool:
        return False

    def hardware(self) -> Record:
        """The device and the precision that this process trains the job with."""
        return {}

    def run(self, space: Workspace) -> Iterator[Event]:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Prepare(Job):
    def run(self, space: Workspace) -> Iterator[Event]:
        space.folds.prepare(self.fold)
        yield Finished()


@dataclass(frozen=True, kw_only=True)
class Training(Job):
    method: str
    settings: tuple[Choices, ...] = field(repr=False)
    inner_folds: int | None

    @property
    def uses_jax(self) -> bool:
        return is_lsam(self.method)

    def hardware(self) -> Record:
        if not self.uses_jax:
            has_card = self.accelerated and os.environ.get("CUDA_VISIBLE_DEVICES")  # Ray sets it.
            return {"device": "gpu" if has_card else "cpu", "precision": "native"}
        import jax

        networks = (make_setting("default", setting).network for setting in self.settings)
        precisions = sorted({network.training_dtype(jax.default_backend()) for network in networks})
        return {"device": describe_devices(), "precision": " and ".join(precisions)}

    def context(self, space: Workspace) -> Context:
        seed, run = self.fold.seed, space.checkpoints.run
        return Context(seed=seed, n_folds=self.inner_folds, n_threads=space.n_threads, run=run)

    @property
    def arrays(self) -> str:
        """The name of the job's arrays. It depends on the settings, which may differ between drivers."""
        return f"{self.name}-{storage.digest(self.settings)}"


@dataclass(frozen=True, kw_only=True)
class Trial(Training):
    metric: str | None = None  # What ranks it, if not its method's own validation loss.

    def run(self, space: Workspace) -> Iterator[Event]:
        table, curve, rung = space.folds.rows(self.fold, "train"), [], 0
        for report in get_method(self.method).trial(table, self.settings[0], self.context(space)):
            if self.metric:
                task, rows = fit_task(table), table.without_features().take(report.validation)
                predictions = task.predictions(
                    task.inverse_temperature(report.outputs, rows) * report.outputs
                )
                report = report._replace(loss=as_loss(self.metric, task, predictions, rows)(rows.row_weights))
            curve.append((report.step, report.loss))
            # One rung a report, or with three folds both would judge the first fold.
            if rung < len(RUNGS) and RUNGS[rung] <= report.progress + 1e-9 < 1:
                rung += 1
                yield Rung(rung, report.loss, list(curve))
        outputs = report.outputs.astype("float32")
        arrays = space.records.put_arrays(self.arrays, held=report.validation, outputs=outputs)
        yield Finished({"loss": report.loss, "curve": curve, **arrays})


@dataclass(frozen=True, kw_only=True)
class Choose(Job):
    """Pick the finished trials whose blend has the least validation loss."""

    trials: tuple[Record, ...] = field(repr=False)  # The best first.
    incumbents: tuple[Record, ...] = field(repr=False)  # The defaults, which win unless clearly beaten.
    n_trials: int
    metric: str | None = None

    def run(self, space: Workspace) -> Iterator[Event]:
        table = space.folds.rows(self.fold, "train")
        found = [(trial, arrays) for trial in self.trials if (arrays := space.records.get_arrays(trial))]
        if not found:
            raise InputError("The predictions of every finished trial are damaged.")
        task, validation = fit_task(table), table.without_features().take(found[0][1]["held"])
        outputs = [arrays["outputs"] for _, arrays in found]
        if self.metric:
            chosen = list(range(count_best(task, outputs[:MAX_BLENDED], validation, self.metric)))
        else:
            chosen = sorted({0, *choose(task, outputs, validation, MAX_BLENDED)})
        trials = [found[index][0] for index in chosen]
        rivals = [arrays["outputs"] for arrays in map(space.records.get_arrays, self.incumbents) if arrays]
        luck = math.sqrt(2 * math.log(self.n_trials))  # About how far the best of so many leads by chance.
        if (
            rivals
            and lead(task, [outputs[index] for index in chosen], rivals, validation, self.metric) <= luck
        ):
            trials = list(self.incumbents)
        settings, numbers = ([trial[key] for trial in trials] for key in ("setting", "number"))
        kept_defaults = all(trial["proposal"] is None for trial in trials)
        yield Finished({"settings": settings, "trials": numbers, "kept_defaults": kept_defaults})


@dataclass(frozen=True, kw_only=True)
class Cell(Training):
    """Fit on a fold's training rows, and score its test rows."""

    def run(self, space: Workspace) -> Iterator[Event]:
        train = space.folds.rows(self.fold, "train")
        predict, about_model = self.fit(space, train)
        test = space.folds.rows(self.fold, "test")
        predictions, rate = predict(test), space.folds.record(self.fold)["achieved_gap_rate"]
        values = study_scorer(fit_task(train), predictions, test.y)(test.row_weights)
        values |= {"achieved_gap_rate": rate, "n_train": len(train), "n_test": len(test)}
        rows = space.folds.test_rows(self.fold) + 1
        arrays = space.records.put_arrays(
            self.arrays, predictions=predictions, labels=test.y, weights=test.row_weights, rows=rows
        )
        yield Finished({"settings": list(self.settings), "values": values, **arrays, **about_model})

    def fit(self, space: Workspace, train: Table) -> tuple[Predict, Record]:
        """The function that predicts, and what the cell's record says of the model."""
        return get_method(self.method).fit(train, self.settings, self.context(space)), {}
