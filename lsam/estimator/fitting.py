"""The one fit, behind the estimators, `lsam fit` and `lsam tune`: encode a dataset, train and blend."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from lsam.data.dataset import Dataset
from lsam.data.schema import Schema
from lsam.data.screening import training_table
from lsam.data.splits import N_FOLDS, blend_splits, count_members, model_seeds, tenth_splits
from lsam.errors import DivergedError
from lsam.estimator.blend import Blend
from lsam.estimator.calibration import GAP_RATES, Calibration, missing_shares
from lsam.estimator.ensemble import Ensemble, Fitted
from lsam.estimator.predictor import Predictor
from lsam.model.supervised import gap_evidence
from lsam.presets import Setting, Settings, resolve_settings
from lsam.table import Table
from lsam.tasks import fit_task
from lsam.training.loop import State, Trainer, TrainingPlan
from lsam.training.pool import Pool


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
    resolved = resolve_settings(preset, settings)
    with training_table(dataset) as (schema, table):
        on_encoded(schema, table)
        ensemble = fit_ensemble(table, resolved, seed=seed, n_folds=n_folds, **options)
    parameters = {"preset": preset, "settings": settings, "n_folds": n_folds, "random_state": seed}
    return Predictor(schema, ensemble, dataset.roles, parameters | dataset.parameters)


def make_plans(
    table: Table, settings: Sequence[Setting], seed: int, n_folds: int | None = None
) -> list[TrainingPlan]:
    training = max((setting.training for setting in settings), key=lambda config: config.calibrated)
    n_members = count_members(len(table), n_folds, training.count_members(len(table), table.n_features))
    if training.calibrated and not n_folds and n_members < N_FOLDS:
        tenths = tenth_splits(table, n_members, seed)
        splits = [(tenths, plan_seed) for plan_seed in model_seeds(seed, len(settings))]
    else:
        splits = blend_splits(table, len(settings), n_members, seed)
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
    backend = backend or jax.default_backend()
    plans = dict(zip(make_plans(table, settings, seed, n_folds), settings, strict=True))
    calibrated = any(setting.training.calibrated for setting in settings)
    rates = GAP_RATES if calibrated else GAP_RATES[:1]
    patterns = [(rate, reads_gaps) for reads_gaps in (True, False)[: 1 + calibrated] for rate in rates]
    n_stages = 1 if table.times is None else 2
    trained = Pool(
        table, list(plans), backend, run, lambda share: on_progress(share / n_stages), patterns
    ).train()
    if not trained:
        raise DivergedError("Training diverged with every setting; lower learning_rate.")
    final = trained
    if table.times is not None:  # No member has trained on the latest rows, so all train again on every row.
        refits = [one.plan.on_all_rows(table, one.step) for one in trained]
        final = Pool(table, refits, backend, run, lambda share: on_progress(0.5 + share / 2), ()).train()
        if len(final) < len(trained):
            raise DivergedError("Training on all rows diverged; lower learning_rate.")
    settled = (plans[one.plan].flat() for one in trained)
    parts = tuple(
        Fitted(flat, one.network, one.params, one.constants) for flat, one in zip(settled, final, strict=True)
    )

    task, validation = fit_task(table), table.without_features().take(trained[0].plan.validation)
    blends, scores = [], []
    for probes in zip(*(one.probes for one in trained), strict=True):
        outputs, members = zip(*probes, strict=True)
        blend = Blend.fit(task, outputs, validation) if calibrated else Blend.plain(task, len(parts))
        predictions = blend.predict(task, [setting[None] for setting in outputs])
        scores.append(task.scorer(predictions, validation.y)(validation.weights))
        blends.append(blend.for_all_members(task, members) if calibrated else blend)
    squares = gap_evidence(table, np.arange(len(table))) ** 2 if calibrated else np.empty(0)
    evidence = (squares / max(squares.sum(), 1)).tolist()
    calibration = Calibration(missing_shares(table, rates), blends, evidence)
    return Ensemble(parts, task, calibration, scores[0], backend=backend)
