"""LSAM as a method. JAX is imported on first use, so a driver never loads it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from lsam.config import OPTIMIZERS, PORTFOLIOS, Setting, make_setting
from lsam.errors import DivergedError
from lsam.methods.protocol import Choices, Context, Report, Size, Space, log_range
from lsam.table import Table

if TYPE_CHECKING:
    from lsam.estimator.ensemble import Ensemble

SPACES: dict[str, Space] = {
    "default": {
        "n_rounds": [1, 2],
        "steps": log_range(300, 3000),
        "learning_rate": log_range(0.003, 0.03),
        "scale_rate": log_range(0.01, 0.3),
        "weight_decay": log_range(0.1, 5.0),
        "head_decay": log_range(0.05, 1.0),
        "gain": log_range(2.0, 12.0),
        "attention": log_range(0.2, 3.0),
        "drop_prior": {"low": 0.03, "high": 0.6},
        "reconstruction": log_range(0.1, 10.0),
        "sparsity": log_range(1e-6, 1e-3),
        "missing_flags": [True, False],
        "ramp_height": log_range(0.05, 2.0),
        "ramp_overlap": [0, 1, 2, 3],
    },
    "paper": {  # Appendix B.
        "learning_rate": log_range(1e-5, 1e-3),
        "weight_decay": log_range(1e-7, 1e-1),
        "d_model": {"low": 4, "high": 150},
        "optimizer": list(OPTIMIZERS),
    },
}
CORE_FLOPS = 5e10  # What the loop sustains on one current core.


class Attention:
    accelerated = True

    def __init__(self, preset: str) -> None:
        self.preset, self.space = preset, SPACES[preset]
        self.blends = self.trusts_defaults = preset != "paper"
        self.defaults: Sequence[Choices] = PORTFOLIOS[preset]

    def complete(self, changes: Mapping[str, Any]) -> Choices:
        return asdict(make_setting(self.preset, changes))

    def trial(self, table: Table, setting: Choices, context: Context) -> Iterator[Report]:
        from lsam.estimator.fitting import make_plans
        from lsam.training.loop import Trainer

        (plan,) = make_plans(table, [Setting(**setting)], context.seed, context.n_folds)
        trainer = Trainer(table, [plan])
        for state in context.checkpoints.run(trainer) if context.checkpoints else trainer.run():
            (best,) = state.best
            if best.diverged:
                raise DivergedError(f"Training diverged by step {state.step}.")
            yield Report(best.progress, state.step, best.loss, plan.held, best.outputs)

    def ensemble(self, table: Table, settings: Sequence[Choices], context: Context) -> Ensemble:
        from lsam.estimator.fitting import fit_ensemble
        from lsam.training.loop import Trainer

        run = context.checkpoints.run if context.checkpoints else Trainer.run
        own = [Setting(**setting) for setting in settings]
        return fit_ensemble(table, own, seed=context.seed, n_folds=context.n_folds, run=run)

    def fit(
        self, table: Table, settings: Sequence[Choices], context: Context
    ) -> Callable[[Table], np.ndarray]:
        return self.ensemble(table, settings, context).predict

    def seconds(self, size: Size, setting: Choices) -> float:
        own, n = Setting(**setting), size.n_features
        d = own.d_model
        if own.is_paper:
            products = n * d * (3 * d + own.n_layers * (14 * d + 6 * n))
        else:
            products = d * (own.n_rounds * 16 * (n + 8) + own.n_layers * d)
        return 6 * products * own.batch(size.n_rows) * own.budget(size.n_rows, n) / CORE_FLOPS
