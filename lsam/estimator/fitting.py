"""The one fit, behind the estimators, `lsam fit` and `lsam tune`: encode a dataset, train and blend."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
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
from lsam.estimator.conformal import Conformal
from lsam.estimator.ensemble import Ensemble
from lsam.estimator.members import Fitted
from lsam.estimator.predictor import Predictor
from lsam.estimator.value_fitting import fit_value_model
from lsam.model.supervised import gap_evidence
from lsam.presets import Setting, Settings, resolve_settings
from lsam.table import Table
from lsam.tasks import Task
from lsam.training.loop import State, Trainer, TrainingPlan
from lsam.training.pool import Pool, Trained

N_PATTERNS = 1021
CONFORMAL_ROWS, CONFORMAL_CELLS = 10_000, 2_000_000


def fit_predictor(
    dataset: Dataset,
    preset: str,
    settings: Settings,
    *,
    on_encoded: Callable[[Schema, Table], Any] = lambda schema, table: None,
    **options: Any,
) -> Predictor:
    """`options` are those of `fit_encoded`."""
    resolve_settings(preset, settings)  # Refuses a bad setting before the table is encoded.
    with training_table(dataset) as (schema, table):
        on_encoded(schema, table)
        return fit_encoded(dataset, schema, table, preset, settings, **options)


def fit_encoded(
    dataset: Dataset,
    schema: Schema,
    table: Table,
    preset: str,
    settings: Settings,
    *,
    n_folds: int | None,
    seed: int,
    **options: Any,
) -> Predictor:
    """Fit on `table`: rows of the dataset, as the schema encodes them. `options` are those of `_train`."""
    resolved, values = resolve_settings(preset, settings), fit_value_model(table)
    # Extra gaps at random seldom take an important feature and leave the rest, as real ones may.
    lone = np.random.default_rng(0).multinomial(1, values.importances, N_PATTERNS) == 0
    ensemble, probed = _train(table, resolved, [lone], seed=seed, n_folds=n_folds, **options)
    conformal = [Conformal.fit(ensemble.task, values, rows, predictions) for rows, predictions in probed]
    parameters = {"preset": preset, "settings": settings, "n_folds": n_folds, "random_state": seed}
    return Predictor(schema, ensemble, dataset.roles, parameters | dataset.parameters, values, *conformal)


def make_plans(
    table: Table, settings: Sequence[Setting], seed: int, n_folds: int | None = None
) -> list[TrainingPlan]:
    training = settings[0].training
    n_members = count_members(len(table), n_folds, training.count_members(len(table), table.n_features))
    if training.calibrated and not n_folds and n_members < N_FOLDS:
        tenths = tenth_splits(table, n_members, seed)
        splits = [(tenths, plan_seed) for plan_seed in model_seeds(seed, len(settings))]
    else:
        splits = blend_splits(table, len(settings), n_members, seed)
    return [
        TrainingPlan(s.network, s.training, *pair, s.key()) for s, pair in zip(settings, splits, strict=True)
    ]


def fit_ensemble(table: Table, settings: Sequence[Setting], **options: Any) -> Ensemble:
    """All that predictions need. `options` are those of `_train`."""
    return _train(table, settings, [], **options)[0]


def _train(
    table: Table,
    settings: Sequence[Setting],
    more_gaps: Sequence[np.ndarray],
    *,
    seed: int,
    n_folds: int | None = None,
    run: Callable[[Trainer], Iterator[State]] = Trainer.run,
    on_progress: Callable[[float], Any] = lambda share: None,
    backend: str = "",
    train_pool: Callable[[Pool], list[Trained]] = Pool.train,
) -> tuple[Ensemble, Iterator[tuple[Table, np.ndarray]]]:
    """The ensemble, and validation rows under calibration's gaps and `more_gaps` with their predictions.

    If training had gaps, the rows come twice: as the model predicts them, and as a blinded copy does.
    `run` may wrap the loop, as checkpoints do. `on_progress` gets the share of the work done.
    `train_pool` may train on other machines.
    """
    backend = backend or jax.default_backend()
    plans = dict(zip(make_plans(table, settings, seed, n_folds), settings, strict=True))
    calibrated = settings[0].training.calibrated
    rates = GAP_RATES if calibrated else GAP_RATES[:1]
    has_evidence = calibrated and not table.typical.observed.all()
    by_rate = [_spared(table.n_features, rate) for rate in rates]
    readings = (True, False)[: 1 + has_evidence]  # Whether it counts that a cell was measured.
    patterns = [(spared, reads_gaps) for reads_gaps in readings for spared in by_rate]
    n_blends = len(patterns)
    patterns += [(spared, reads_gaps) for reads_gaps in readings for spared in more_gaps]
    n_stages = 1 if table.times is None else 2
    trained = train_pool(
        Pool(table, list(plans), backend, run, lambda share: on_progress(share / n_stages), patterns)
    )
    if not trained:
        raise DivergedError("Training diverged with every setting; lower learning_rate.")
    final = trained
    if table.times is not None:  # No member has trained on the latest rows, so all train again on every row.
        refits = [one.plan.on_all_rows(table, one.step) for one in trained]
        final = train_pool(Pool(table, refits, backend, run, lambda share: on_progress(0.5 + share / 2), ()))
        if len(final) < len(trained):
            raise DivergedError("Training on all rows diverged; lower learning_rate.")
    settled = (plans[one.plan].flat() for one in trained)
    parts = tuple(
        Fitted(flat, one.network, one.params, one.constants) for flat, one in zip(settled, final, strict=True)
    )

    task, validation = trained[0].plan.task(table), table.without_features().take(trained[0].plan.validation)
    probes = list(zip(*(one.probes for one in trained), strict=True))  # Pattern x setting.
    outputs = [[probe.validation for probe in by_setting] for by_setting in probes]
    blends = [
        Blend.fit(task, found, validation) if calibrated else Blend.plain(task, len(parts))
        for found in outputs[:n_blends]
    ]
    squares = gap_evidence(table, np.arange(len(table))) ** 2 if has_evidence else np.empty(0)
    for_one = Calibration(missing_shares(table, rates), blends, (squares / max(squares.sum(), 1)).tolist())
    sharpened = [
        blend.for_all_members(task, [probe.members for probe in by_setting]) if calibrated else blend
        for blend, by_setting in zip(blends, probes, strict=False)
    ]
    predictions = task.bounded(blends[0].predict(task, [setting[None] for setting in outputs[0]]))
    scores = task.scorer(predictions, validation.y)(validation.weights)
    ensemble = Ensemble(parts, task, replace(for_one, blends=sharpened), scores)

    def under_gaps(reading: bool) -> tuple[Table, np.ndarray]:
        pairs = zip(patterns, outputs, strict=True)
        seen = [(spared, found) for (spared, reads_gaps), found in pairs if reads_gaps == reading]
        return _under_gaps(table, trained[0].plan.validation, task, for_one, seen, reading)

    return ensemble, map(under_gaps, readings)  # Lazily, since a study's cells do not need them.


def _spared(n_features: int, gap_rates: Any) -> np.ndarray:
    """Pattern x feature: the cells that are left. A row's pattern depends on its position alone."""
    return np.random.default_rng(0).random((N_PATTERNS, n_features), np.float32) >= gap_rates


def _under_gaps(
    table: Table,
    rows: np.ndarray,
    task: Task,
    calibration: Calibration,
    outputs: list[tuple[np.ndarray, Any]],
    reads_gaps: bool,
) -> tuple[Table, np.ndarray]:
    """A sample of the validation `rows` under each set of patterns, and its predictions.

    Copies are a group.
    """
    numbered = replace(table.without_features().take(rows), groups=np.arange(len(rows)))
    chosen = numbered.balanced_sample(min(CONFORMAL_ROWS, CONFORMAL_CELLS // table.n_features))
    sample = np.asarray(chosen.groups)
    taken = replace(table.take(rows := rows[sample]), groups=np.arange(len(rows)), weights=chosen.weights)
    tables, predictions = [], []
    for spared, by_setting in outputs:
        observed = taken.observed & spared[rows % N_PATTERNS]
        tables.append(replace(taken, observed=observed))
        members, missing = [setting[None, sample] for setting in by_setting], 1 - observed.mean(axis=1)
        blind = np.full_like(observed, not reads_gaps)
        predictions.append(task.bounded(calibration.predict(task, members, missing, blind)))
    return Table.concatenate(tables), np.concatenate(predictions)
