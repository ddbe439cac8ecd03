"""A preset of networks as a method. JAX is imported on first use, so a driver never loads it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lsam.config import Choices
from lsam.data.splits import count_members
from lsam.errors import DivergedError
from lsam.methods.protocol import Context, Predict, Report, Size
from lsam.presets import get_preset, make_setting
from lsam.table import Table
from lsam.tasks import fit_task

CORE_FLOPS = 5e10  # What the loop sustains on one current core.


class Networks:
    accelerated = True

    def __init__(self, preset: str) -> None:
        found = get_preset(preset)
        self.preset, self.space, self.defaults = preset, found.space, found.portfolio
        self.blends = self.trusts_defaults = found.training.calibrated

    def complete(self, changes: Mapping[str, Any]) -> Choices:
        return make_setting(self.preset, changes).flat()

    def key(self, setting: Choices) -> Choices:
        return make_setting(self.preset, setting).key()

    def trial(self, table: Table, setting: Choices, context: Context) -> Iterator[Report]:
        from lsam.estimator.fitting import make_plans
        from lsam.training.loop import Trainer

        (plan,) = make_plans(table, [make_setting(self.preset, setting)], context.seed, context.n_folds)
        trainer, plain = Trainer(table, [plan]), fit_task(table)
        for state in context.run(trainer):
            (best,) = state.best
            if best.diverged:
                raise DivergedError(f"Training diverged by step {state.step}.")
            outputs = best.outputs  # A search blends the outputs of all methods under one link.
            if not plain.has_classes:
                outputs = plain.outputs(trainer.task.predictions(outputs))
            yield Report(best.progress, state.step, best.loss, plan.validation, outputs)

    def fit(self, table: Table, settings: Sequence[Choices], context: Context) -> Predict:
        from lsam.estimator.fitting import fit_ensemble

        whole = [make_setting(self.preset, setting) for setting in settings]
        return fit_ensemble(table, whole, seed=context.seed, n_folds=context.n_folds, run=context.run).predict

    def seconds(self, size: Size, setting: Choices, n_folds: int | None) -> float:
        whole = make_setting(self.preset, setting)
        n_rows = whole.training.batch(size.n_rows, size.n_features) * whole.training.budget(
            size.n_rows, size.n_features
        )
        n_rows *= count_members(
            size.n_rows, n_folds, whole.training.count_members(size.n_rows, size.n_features)
        )
        return 6 * whole.network.count_products(size.n_features) * n_rows / CORE_FLOPS
