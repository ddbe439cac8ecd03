"""The one fit, behind the estimators, `lsam fit` and `lsam tune`: encode a dataset, train and blend."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from lsam.data.dataset import Dataset
from lsam.data.encoding import encoded, fit_schema
from lsam.data.schema import Schema
from lsam.data.splits import blend_splits, count_members
from lsam.errors import DivergedError
from lsam.estimator.blend import Blend
from lsam.estimator.ensemble import Ensemble, Fitted
from lsam.estimator.predictor import Predictor
from lsam.presets import Setting, Settings, resolve_settings
from lsam.table import Table
from lsam.training.loop import State, Trainer, TrainingPlan


def fit_predictor(
    dataset: Dataset,
    preset: str,
    settings: Settings,
    *,
    n_folds: int | None,
    seed: int,
    on_encoded: Callable[[Schema, Table], Any] = lambda schema, table: None,
    **options: Any,
) -> Predictor:
    """`options` are those of `fit_ensemble`."""
    resolved, schema = resolve_settings(preset, settings), fit_schema(dataset)
    with encoded(dataset, schema) as table:
        on_encoded(schema, table)
        ensemble = fit_ensemble(table, resolved, seed=seed, n_folds=n_folds, **options)
    parameters = {"preset": preset, "settings": settings, "n_folds": n_folds, "random_state": seed}
    return Predictor(schema, ensemble, dataset.roles, parameters | dataset.parameters)


def make_plans(
    table: Table, settings: Sequence[Setting], seed: int, n_folds: int | None = None
) -> list[TrainingPlan]:
    n_members = count_members(len(table), n_folds, blends=any(s.training.calibrated for s in settings))
    splits = zip(settings, blend_splits(table, len(settings), n_members, seed), strict=True)
    return [TrainingPlan(s.network, s.training, *splits_and_seed, s.key()) for s, splits_and_seed in splits]


def fit_ensemble(
    table: Table,
    settings: Sequence[Setting],
    *,
    seed: int,
    n_folds: int | None = None,
    run: Callable[[Trainer], Iterator[State]] = Trainer.run,
    on_progress: Callable[[float], Any] = lambda share: None,
    backend: str = "",
) -> Ensemble:
    """`run` may wrap the loop, as checkpoints do. `on_progress` gets the share of the work done."""
    table, backend = table.weighted(), backend or jax.default_backend()
    plans = dict(zip(make_plans(table, settings, seed, n_folds), settings, strict=True))
    progress, results = dict.fromkeys(plans, 0.0), dict[TrainingPlan, tuple[Fitted, np.ndarray]]()
    # A GPU takes all plans of one shape at once. A CPU is no faster so, and would idle on stopped ones.
    alike = defaultdict(list)
    for plan in plans:
        alike[plan.program(table, backend) if backend == "gpu" else plan].append(plan)
    packs = list(alike.values())
    while packs:
        pack = packs.pop(0)
        try:
            trainer = Trainer(table, pack, backend=backend)
            for state in run(trainer):
                progress.update(zip(pack, (best.progress for best in state.best), strict=True))
                on_progress(sum(progress.values()) / len(plans))
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error) or len(pack) == 1:
                raise
            packs[:0] = pack[: len(pack) // 2], pack[len(pack) // 2 :]
            continue
        for plan, best, constants in zip(pack, state.best, trainer.constants, strict=True):
            if np.isfinite(best.loss):
                fitted = Fitted(plans[plan].flat(), trainer.program.network, best.params, constants)
                results[plan] = fitted, best.outputs
    if not results:
        raise DivergedError("Training diverged with every setting; lower learning_rate.")
    parts, outputs = zip(*(results[plan] for plan in plans if plan in results), strict=True)

    task, validation = trainer.task, table.without_features().take(plan.validation)
    calibrated = any(plan.training.calibrated for plan in results)
    blend = Blend.fit(task, outputs, validation) if calibrated else Blend.plain(task, len(parts))
    predictions = blend.predict(task, [setting[None] for setting in outputs])
    return Ensemble(parts, task, blend, task.scorer(predictions, validation.y)(validation.weights), backend)
