"""What a model relies on, over a table and for one row.

The model predicts from any subset of its features, so its reliance on a cell is found by hiding that as
dropout does. Nothing is permuted, imputed or fitted again.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lsam.errors import InputError
from lsam.estimator.acquisition import Measurement, Panels, measurements, named_panels, panel_columns
from lsam.estimator.ensemble import Query
from lsam.estimator.labelled import encode_labelled, positive_class, predictor_of
from lsam.estimator.notebook import ShownAsTables
from lsam.estimator.predictor import Predictor
from lsam.estimator.reasons import find_reasons
from lsam.estimator.uncertainty import Estimate, bootstrap
from lsam.table import Table

WORK_CELLS = 20_000_000  # Roughly how many cells an explanation may put through the model.
FEWEST_ROWS, MOST_ROWS = 256, 4096
MAX_ALONE = 500  # Hiding a feature costs a pass over all, so past this many the rest are hidden together.
ONE_ROW_EFFORT = 16


@dataclass(frozen=True)
class Reliance:
    """What hiding a feature, or all of a panel's at once, costs."""

    name: str
    features: tuple[str, ...]
    increase: Estimate  # In log-loss or squared error, from losing the values.
    drop_probability: float  # Learned in training; a panel's is its features' mean.
    missing_rate: float
    measured: Estimate  # The rise from no longer counting whether they were measured.


@dataclass(frozen=True, kw_only=True)
class Importance(ShownAsTables):
    n_rows: int  # Of the sample that was used.
    loss: float  # With nothing hidden.
    features: list[Reliance]  # The costliest first.
    panels: list[Reliance]  # In a very wide table, the features that are not listed are one more.


@dataclass(frozen=True, kw_only=True)
class RowExplanation(ShownAsTables):
    """`baseline`, `gaps` and the `contributions` add up to `prediction`."""

    label: Any  # The class whose probability is explained; None for regression.
    prediction: float
    baseline: float  # The prediction with everything hidden.
    contributions: dict[str, float]  # Of each observed value, the largest first.
    measured: dict[str, float]  # Of each feature's having been measured, or not.
    gaps: float  # The sum of `measured`.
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
    table, _ = encode_labelled(predictor.schema, X, y, groups, sample_weight)
    return table_importance(predictor, table, panels, max_rows)


def table_importance(
    predictor: Predictor,
    table: Table,
    panels: Panels | None = None,
    max_rows: int | None = None,
    on_progress: Callable[[float], Any] = lambda share: None,
) -> Importance:
    schema, ensemble, names = predictor.schema, predictor.ensemble, predictor.schema.features
    missing, drop = table.missing_shares(0), ensemble.drop_probabilities(len(names))
    singles, rest = _likeliest_to_matter(predictor, drop)
    sets = [(names[at], [at]) for at in singles] + [(f"the other {len(rest):,} features", rest)] * bool(rest)
    sets += [
        (name, list(panel_columns(schema, name, columns))) for name, columns in named_panels(panels).items()
    ]
    affordable = int(np.clip(WORK_CELLS // (len(sets) * len(names)), FEWEST_ROWS, MOST_ROWS))
    table = table.balanced_sample(max_rows or affordable)

    others = np.ones((len(sets), table.n_features), bool)
    for index, (_, columns) in enumerate(sets):
        others[index, list(schema.owned_by(columns))] = False
    # Each set is hidden. Where being measured can mean something, it is also shown to a model blind to that.
    may_count = (missing[: len(names)] > 0) | [column.missing_rate > 0 for column in schema.used]
    blinded = [index for index, (_, columns) in enumerate(sets) if may_count[columns].any()]
    every = np.ones((1, table.n_features), bool)
    shown, reads_gaps = (
        np.vstack([others, others[blinded] | True, every]),
        np.vstack([others, others[blinded], every]),
    )
    by_subset = np.empty((len(shown), len(table)))
    queries = (Query(row, shown, reads_gaps) for row in range(len(table)))
    for row, predictions in enumerate(ensemble.predict_subsets(table, queries, len(shown))):
        by_subset[:, row] = ensemble.task.row_losses(predictions, np.full(len(shown), table.y[row]))
        on_progress((row + 1) / len(table))
    losses, when_blind = by_subset[-1], np.tile(by_subset[-1], (len(sets), 1))
    when_blind[blinded] = by_subset[len(sets) : -1]
    increases = np.vstack([by_subset[: len(sets)] - when_blind, when_blind - losses])
    estimates = bootstrap(lambda sample_weight: increases @ sample_weight / sample_weight.sum(), table)
    found = [
        Reliance(
            name,
            tuple(names[i] for i in at),
            value,
            float(drop[at].mean()),
            float(missing[at].mean()),
            measured,
        )
        for (name, at), value, measured in zip(sets, estimates, estimates[len(sets) :], strict=False)
    ]
    alone, together = found[: len(singles)], found[len(singles) :]
    for part in (alone, together):
        part.sort(key=lambda reliance: -reliance.increase.value)
    loss = float(np.average(losses, weights=table.row_weights))
    return Importance(n_rows=len(table), loss=loss, features=alone, panels=together)


def _likeliest_to_matter(predictor: Predictor, drop: np.ndarray) -> list[list[int]]:
    """The features to hide one by one, and the rest: by their dropout or by their values' evidence."""
    evidence = predictor.values.importances[: len(drop)] if predictor.values else -drop
    ranks = np.minimum(drop.argsort().argsort(), (-evidence).argsort().argsort())
    return [sorted(part.tolist()) for part in np.split(ranks.argsort(), [MAX_ALONE])]


def explain_row(
    model: Any, X: Any, row: int = 0, *, reference: Any = None, positive: Any = None
) -> RowExplanation:
    """Explain a fitted estimator's prediction for the row of X at position `row`.

    Only a model from lsam 0.2.0 needs `reference`, by default X: rows that show what an unmeasured feature
    may be.
    """
    predictor = predictor_of(model)
    schema, table = predictor.schema, predictor.schema.encode(X)
    if not -len(table) <= row < len(table):
        raise InputError(f"There is no row {row} among {len(table):,}, which are counted from 0.")
    one, known = table.take(np.array([row])), schema.known(X, table)[[row]]
    reasons = find_reasons(predictor, one, positive_class(predictor, positive), ONE_ROW_EFFORT)
    code = None if reasons.codes is None else int(reasons.codes[0])

    def largest_first(shares: np.ndarray, is_listed: np.ndarray) -> dict[str, float]:
        return {schema.features[at]: float(shares[at]) for at in np.argsort(-np.abs(shares)) if is_listed[at]}

    others = table if reference is None or predictor.values else schema.encode(reference)
    return RowExplanation(
        label=None if code is None else schema.classes.tolist()[code],
        prediction=float(reasons.prediction[0]),
        baseline=float(reasons.baseline[0]),
        contributions=largest_first(reasons.values[0], one.observed[0]),
        measured=largest_first(reasons.measured[0], reasons.measured[0] != 0),
        gaps=float(reasons.measured.sum()),
        measure_next=measurements(predictor, one, known, code, others),
    )
