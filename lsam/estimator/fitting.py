"""The one fit, behind the estimators, `lsam fit` and `lsam tune`: encode a dataset, train and blend."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from lsam.data.dataset import Dataset
from lsam.data.encoding import encoded, fit_schema
from lsam.data.schema import Schema
from lsam.data.splits import N_FOLDS, blend_splits, count_members, tenth_splits
from lsam.errors import DivergedError
from lsam.estimator.blend import Blend, Calibration
from lsam.estimator.ensemble import Ensemble, Fitted
from lsam.estimator.predictor import Predictor
from lsam.presets import Setting, Settings, resolve_settings
from lsam.table import Table
from lsam.tasks import fit_task
from lsam.training.loop import State, Trainer, TrainingPlan
from lsam.training.pool import Pool

CALIBRATION_RATES = (0.0, 0.5, 0.85)  # A blend is fitted for validation rows that lose each share of cells.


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
    training = max((setting.training for setting in settings), key=lambda config: config.calibrated)
    n_members = count_members(len(table), n_folds or training.count_members(len(table)), training.calibrated)
    splits = blend_splits(table, len(settings), n_members, seed)
    if training.calibrated and not n_folds and n_members < N_FOLDS:
        tenths = tenth_splits(table, n_members, seed)
        splits = [(tenths, plan_seed) for _, plan_seed in splits]
    return [
        TrainingPlan(s.network, s.training, *pair, s.key()) for s, pair in zip(settings, splits, strict=True)
    ]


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
    calibrated = any(setting.training.calibrated for setting in settings)
    rates = CALIBRATION_RATES if calibrated else CALIBRATION_RATES[:1]
    trained = Pool(table, list(plans), backend, run, on_progress, rates).train()
    if not trained:
        raise DivergedError("Training diverged with every setting; lower learning_rate.")
    parts = tuple(Fitted(plans[one.plan].flat(), one.network, one.params, one.constants) for one in trained)

    task, validation = fit_task(table), table.without_features().take(trained[0].plan.validation)
    blends, scores = [], []
    for probes in zip(*(one.probes for one in trained), strict=True):
        outputs, members = zip(*probes, strict=True)
        blend = Blend.fit(task, outputs, validation) if calibrated else Blend.plain(task, len(parts))
        predictions = blend.predict(task, [setting[None] for setting in outputs])
        scores.append(task.scorer(predictions, validation.y)(validation.weights))
        blends.append(blend.for_all_members(task, members) if calibrated else blend)
    calibration = Calibration(_missing_shares(table, rates), blends)
    return Ensemble(parts, task, calibration, scores[0], backend=backend)


def _missing_shares(table: Table, rates: Sequence[float]) -> list[float]:
    """Where each rate's blend applies. The first serves up to the emptiest tenth of training's own rows."""
    missing = table.typical.missing_shares(1)
    shares = [1 - (1 - missing.mean()) * (1 - rate) for rate in rates]
    return [min(np.quantile(missing, 0.9), np.mean(shares[:2])), *shares[1:]]
