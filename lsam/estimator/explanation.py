"""What a model relies on, over a table and for one row.

The model predicts from any subset of its features, so every figure here comes from hiding cells as
dropout does. Nothing is permuted, imputed or fitted again.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Bool

from lsam.errors import InputError
from lsam.estimator.ensemble import Ensemble
from lsam.estimator.labelled import encode_labelled, positive_class, predictor_of
from lsam.estimator.neighbours import plausible_values
from lsam.estimator.predictor import Predictor
from lsam.estimator.uncertainty import Estimate, bootstrap
from lsam.files.names import find_column
from lsam.table import Table

Panels = Mapping[str, Sequence[str]]

WORK_CELLS = 20_000_000  # Roughly how many cells an explanation may put through the model.
FEWEST_ROWS, MOST_ROWS = 256, 4096
FEWEST_ORDERS, MOST_ORDERS = 2, 128
FEWEST_VALUES = 12
FEATURES_AT_ONCE = 64  # The model works in blocks of rows, which one feature's values would not fill.


@dataclass(frozen=True)
class Reliance:
    """What hiding a feature, or all of a panel's at once, costs."""

    name: str
    features: tuple[str, ...]
    increase: Estimate  # In log-loss or squared error.
    drop_probability: float  # Learned in training; a panel's is its features' mean.
    missing_rate: float


@dataclass(frozen=True, kw_only=True)
class Importance:
    n_rows: int  # Of the sample that was used.
    loss: float  # With nothing hidden.
    features: list[Reliance]  # The costliest first.
    panels: list[Reliance]


@dataclass(frozen=True)
class Measurement:
    """What measuring a feature might do to a row's prediction."""

    name: str
    gain: float  # The expected fall in log-loss (the information gain, in nats) or in squared error.
    low: float  # The 5th and 95th percentiles of the prediction afterwards.
    high: float


@dataclass(frozen=True, kw_only=True)
class RowExplanation:
    """`baseline`, `gaps` and the `contributions` add up to `prediction`."""

    label: Any  # The class whose probability is explained; None for regression.
    prediction: float
    baseline: float  # The prediction with everything hidden.
    contributions: dict[str, float]  # Of each observed value, the largest first.
    gaps: float  # The joint contribution of the features that were not measured.
    measure_next: list[Measurement]  # The most worthwhile first.


def importance(
    model: Any,
    X: Any,
    y: Any,
    *,
    panels: Panels | None = None,
    groups: Any = None,
    sample_weight: Any = None,
    max_rows: int | None = None,
) -> Importance:
    """The rise in a fitted estimator's loss on held-out rows when each feature or panel is hidden."""
    predictor = predictor_of(model)
    table = encode_labelled(predictor.schema, X, y, groups, sample_weight)
    return table_importance(predictor, table, panels, max_rows)


def table_importance(
    predictor: Predictor,
    table: Table,
    panels: Panels | None = None,
    max_rows: int | None = None,
    on_progress: Callable[[float], Any] = lambda share: None,
) -> Importance:
    names, ensemble = predictor.schema.features, predictor.ensemble
    sets = [(name, [at]) for at, name in enumerate(names)]
    sets += [(name, _panel(names, name, columns)) for name, columns in (panels or {}).items()]
    missing, drop = table.missing_shares(0), ensemble.drop_probabilities(len(names))
    affordable = int(np.clip(WORK_CELLS // (len(sets) * len(names)), FEWEST_ROWS, MOST_ROWS))
    table = _balanced_sample(table, max_rows or affordable)

    subsets = np.ones((len(sets) + 1, table.n_features), bool)  # The last hides nothing.
    for index, (_, hidden) in enumerate(sets):
        subsets[index, list(predictor.schema.owned_by(hidden))] = False
    by_subset = np.empty((len(subsets), len(table)))
    for row, predictions in enumerate(ensemble.predict_subsets(table, subsets)):
        by_subset[:, row] = ensemble.task.row_losses(predictions, np.full(len(subsets), table.y[row]))
        on_progress((row + 1) / len(table))
    losses, increases = by_subset[-1], by_subset[:-1] - by_subset[-1]
    estimates = bootstrap(lambda sample_weight: increases @ sample_weight / sample_weight.sum(), table)
    found = []
    for (name, at), estimate in zip(sets, estimates, strict=True):
        features = tuple(names[index] for index in at)
        found.append(Reliance(name, features, estimate, float(drop[at].mean()), float(missing[at].mean())))
    alone, together = found[: len(names)], found[len(names) :]
    for part in (alone, together):
        part.sort(key=lambda reliance: -reliance.increase.value)
    loss = float(np.average(losses, weights=table.row_weights))
    return Importance(n_rows=len(table), loss=loss, features=alone, panels=together)


def explain_row(
    model: Any, X: Any, row: int = 0, *, reference: Any = None, positive: Any = None
) -> RowExplanation:
    """Explain a fitted estimator's prediction for the row of X at position `row`.

    The values that an unmeasured feature might take come from similar rows of `reference`, by default X.
    """
    predictor = predictor_of(model)
    table, ensemble, names = predictor.schema.encode(X), predictor.ensemble, predictor.schema.features
    if not -len(table) <= row < len(table):
        raise InputError(f"There is no row {row} among {len(table):,}, which are counted from 0.")
    others = table if reference is None else predictor.schema.encode(reference)
    one = table.take(np.array([row]))
    has_value, code = one.observed[0, : len(names)], positive_class(predictor, positive)
    observed = np.flatnonzero(has_value)
    # Each observed value is a player, and the gaps together are the last one.
    players = np.where(has_value, has_value.cumsum() - 1, len(observed))[predictor.schema.owners]
    n_players = len(observed) + 1
    effects = _shapley(lambda subsets: next(ensemble.predict_subsets(one, subsets)), players, n_players)
    if code is None and ensemble.task.has_classes:
        code = int(effects[1].argmax())

    def of_interest(predictions: np.ndarray) -> np.ndarray:
        return predictions if code is None else predictions[..., code]

    (baseline, prediction, shares), measurements = map(of_interest, effects), []
    for at, after in _measured(ensemble, one, plausible_values(one, others)):
        if at >= len(names):
            continue
        low, high = np.percentile(of_interest(after), [5, 95]).tolist()
        measurements.append(Measurement(names[at], ensemble.task.gain(after), low, high))
    return RowExplanation(
        label=None if code is None else predictor.schema.classes.tolist()[code],
        prediction=float(prediction),
        baseline=float(baseline),
        contributions={names[observed[at]]: float(shares[at]) for at in np.argsort(-np.abs(shares[:-1]))},
        gaps=float(shares[-1]),
        measure_next=sorted(measurements, key=lambda measurement: -measurement.gain),
    )


def _panel(features: Sequence[str], name: str, columns: Sequence[str]) -> list[int]:
    if isinstance(columns, str) or not len(columns):
        raise InputError(f"The panel {name!r} needs a list of the model's features, not {columns!r}.")
    try:
        return sorted({features.index(find_column(features, column, hint="")) for column in columns})
    except InputError as error:
        raise InputError(f"The panel {name!r} can hold only the model's features. {error}") from None


def _balanced_sample(table: Table, n_rows: int) -> Table:
    """A sample of about `n_rows`, weighted to stand for all. Rare classes, which carry the loss, stay."""
    if len(table) <= n_rows or not table.n_classes:
        return table.sample(n_rows)
    counts = np.bincount(table.y)
    quotas = np.arange(1, n_rows + 1)
    quota = quotas[np.searchsorted(np.minimum(counts, quotas[:, None]).sum(axis=1), n_rows)]
    rng, kept = np.random.default_rng(0), np.minimum(counts, quota)
    rows = [rng.choice(np.flatnonzero(table.y == code), n, replace=False) for code, n in enumerate(kept)]
    table = table.take(np.sort(np.concatenate(rows)))
    return replace(table, weights=(table.row_weights * counts[table.y] / kept[table.y]).astype(np.float32))


def _shapley(
    predict: Callable[[Bool[np.ndarray, "subset feature"]], np.ndarray], players: np.ndarray, n_players: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The predictions from nothing and from all, and each player's mean effect over random orders.

    Each order is also run backwards, which makes the values exact for interactions of two.
    """
    n_orders = np.clip(WORK_CELLS // (2 * n_players * len(players)), FEWEST_ORDERS, MOST_ORDERS)
    forward = np.random.default_rng(0).permuted(np.tile(np.arange(n_players), (n_orders, 1)), axis=1)
    turns = np.concatenate([forward, n_players - 1 - forward])
    visible = turns[:, None, players] < np.arange(n_players + 1)[:, None]
    paths = np.stack(np.split(predict(visible.reshape(-1, len(players))), len(turns)))
    effects = np.diff(paths, axis=1)[np.arange(len(turns))[:, None], turns]
    return paths[0, 0], paths[0, -1], effects.mean(axis=0)


def _measured(
    ensemble: Ensemble, row: Table, plausible: Mapping[int, np.ndarray]
) -> Iterator[tuple[int, np.ndarray]]:
    """For each feature, the row's predictions if it were found to have each of its plausible values."""
    features = list(plausible)
    n_values = max(WORK_CELLS // (row.n_features * len(features) + 1), FEWEST_VALUES)
    for start in range(0, len(features), FEATURES_AT_ONCE):
        some = features[start : start + FEATURES_AT_ONCE]
        values = [plausible[at][:n_values] for at in some]
        columns = np.repeat(some, list(map(len, values)))
        table, cells = row.take(np.zeros_like(columns)), (np.arange(len(columns)), columns)
        table.values[cells], table.observed[cells] = np.concatenate(values), True
        predictions = ensemble.predict(table)
        yield from ((at, predictions[columns == at]) for at in some)
