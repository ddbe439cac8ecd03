"""Methods that train one member at a time. They get the splits, blending and calibration that LSAM gets."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from lsam.data.splits import blend_splits, count_members
from lsam.errors import DivergedError
from lsam.estimator.blend import Blend
from lsam.methods.protocol import Choices, Context, Report
from lsam.outcome import Outcome, Outputs
from lsam.table import Split, Table, held_rows, pooled

Predict = Callable[[Table], np.ndarray]


def with_nans(table: Table) -> np.ndarray:
    return np.where(table.observed[:], table.values[:], np.float32("nan"))


class CrossFitted(ABC):
    accelerated = False
    blends = True
    trusts_defaults = False

    @abstractmethod
    def member(self, train: Table, held: Table, setting: Choices, seed: int, n_threads: int) -> Predict:
        """Train one model; `held` may stop it early."""

    def trial(self, table: Table, setting: Choices, context: Context) -> Iterator[Report]:
        """Each member's fold is a step, so a bad setting is stopped after its first folds."""
        outcome, parts = Outcome.fit(table), []
        ((splits, seed),) = self._splits(table, 1, context)
        for _, outputs in self._members(table, outcome, splits, setting, seed, context):
            parts.append(outputs)
            so_far = splits[: len(parts)]
            rows, outputs = held_rows(so_far), pooled(so_far, parts)
            loss = outcome.judge(outputs, table.y[rows], table.row_weights[rows], calibrated=self.blends)
            yield Report(len(parts) / len(splits), len(parts), loss, rows, outputs)

    def fit(self, table: Table, settings: Sequence[Choices], context: Context) -> Predict:
        outcome, models, outputs = Outcome.fit(table), [], []
        for setting, (splits, seed) in zip(
            settings, self._splits(table, len(settings), context), strict=True
        ):
            members, parts = zip(*self._members(table, outcome, splits, setting, seed, context), strict=True)
            models.append(members)
            outputs.append(pooled(splits, parts))
        held = table.without_features().take(held_rows(splits))
        blend = Blend.fit(outcome, outputs, held) if self.blends else Blend.plain(outcome, len(models))

        def predict(test: Table) -> np.ndarray:
            own = [outcome.outputs(np.stack([member(test) for member in members])) for members in models]
            return blend.predict(outcome, own)

        return predict

    def _splits(self, table: Table, n_models: int, context: Context) -> list[tuple[list[Split], int]]:
        return blend_splits(
            table, n_models, count_members(len(table), context.n_folds, self.blends), context.seed
        )

    def _members(
        self,
        table: Table,
        outcome: Outcome,
        splits: Sequence[Split],
        setting: Choices,
        seed: int,
        context: Context,
    ) -> Iterator[tuple[Predict, Outputs]]:
        for index, split in enumerate(splits):
            held = table.take(split.held)
            member = self.member(
                table.take(split.train), held, setting, (seed + index) % 2**31, context.n_threads
            )
            outputs = outcome.outputs(member(held))
            if not np.isfinite(outputs).all():
                raise DivergedError("The predictions are not finite.")
            yield member, outputs
