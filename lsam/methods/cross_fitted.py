"""Methods that train one member at a time. They get five inner folds, and LSAM's blending and calibration."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from lsam.config import Choices
from lsam.data.splits import N_FOLDS, blend_splits, count_members
from lsam.errors import DivergedError
from lsam.estimator.blend import Blend
from lsam.methods.protocol import Context, Predict, Report
from lsam.table import Split, Table, pooled, validation_rows
from lsam.tasks import Task, fit_task
from lsam.tasks.task import Outputs


def with_nans(table: Table) -> np.ndarray:
    return np.where(table.observed[:], table.values[:], np.float32("nan"))


class CrossFitted(ABC):
    accelerated = False
    blends = True
    trusts_defaults = False

    def key(self, setting: Choices) -> Choices:
        return setting

    @abstractmethod
    def member(self, train: Table, validation: Table, setting: Choices, seed: int, n_threads: int) -> Predict:
        """Train one model; `validation` may stop it early."""

    def refit(self, table: Table, latest: Predict, setting: Choices, seed: int, n_threads: int) -> Predict:
        """Train one model on all rows. `latest` is the member that was validated on the latest ones."""
        return self.member(table, table, setting, seed, n_threads)

    def trial(self, table: Table, setting: Choices, context: Context) -> Iterator[Report]:
        """Report after each member, so that a search can stop a bad setting after its first folds."""
        task, parts = fit_task(table), []
        ((splits, seed),) = self._splits(table, 1, context)
        for _, outputs in self._members(table, task, splits, setting, seed, context.n_threads):
            parts.append(outputs)
            so_far = splits[: len(parts)]
            rows, outputs = validation_rows(so_far), pooled(so_far, parts)
            loss = task.validation_loss(outputs, table.without_features().take(rows), calibrated=self.blends)
            yield Report(len(parts) / len(splits), len(parts), loss, rows, outputs)

    def fit(self, table: Table, settings: Sequence[Choices], context: Context) -> Predict:
        task, models, outputs = fit_task(table), [], []
        seeded_splits = self._splits(table, len(settings), context)
        for setting, (splits, seed) in zip(settings, seeded_splits, strict=True):
            trained = self._members(table, task, splits, setting, seed, context.n_threads)
            members, parts = zip(*trained, strict=True)
            if table.times is not None:  # No member has trained on the latest rows.
                members = (
                    self.refit(
                        table.take(slice(None)), members[-1], setting, seed % 2**31, context.n_threads
                    ),
                )
            models.append(members)
            outputs.append(pooled(splits, parts))
        validation = table.without_features().take(validation_rows(splits))
        blend = Blend.fit(task, outputs, validation) if self.blends else Blend.plain(task, len(models))

        def predict(test: Table) -> np.ndarray:
            by_model = [task.outputs(np.stack([member(test) for member in members])) for members in models]
            return blend.predict(task, by_model)

        return predict

    def _splits(self, table: Table, n_models: int, context: Context) -> list[tuple[list[Split], int]]:
        n_members = count_members(len(table), context.n_folds, N_FOLDS if self.blends else 1)
        return blend_splits(table, n_models, n_members, context.seed)

    def _members(
        self, table: Table, task: Task, splits: Sequence[Split], setting: Choices, seed: int, n_threads: int
    ) -> Iterator[tuple[Predict, Outputs]]:
        for index, split in enumerate(splits):
            train, validation = table.take(split.train), table.take(split.validation)
            member = self.member(train, validation, setting, (seed + index) % 2**31, n_threads)
            outputs = task.outputs(member(validation))
            if not np.isfinite(outputs).all():
                raise DivergedError("The predictions are not finite.")
            yield member, outputs
