"""What to measure next: each measurement's gain for its cost, and what buying by that rule achieves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from lsam.data.schema import Schema
from lsam.errors import InputError
from lsam.estimator.predictor import Predictor
from lsam.estimator.value_fitting import fit_value_model
from lsam.estimator.value_model import ValueModel
from lsam.files.names import find_column
from lsam.table import Table

Panels = Mapping[str, Sequence[str]]
# By the name of a column or a panel, or by a tuple of columns that are bought together.
Costs = Mapping[Any, float]

BLOCK_ROWS, PANEL_BLOCK_ROWS = 512, 32
N_OUTCOMES = 40  # The quantiles that stand for a numeric outcome's distribution.
CURVE_ROWS, CURVE_STEPS = 600, 15


class Purchase(NamedTuple):
    """A column, or a panel of them."""

    name: str
    columns: tuple[int, ...]  # Places in `Schema.features`.
    cost: float


@dataclass(frozen=True)
class Measurement:
    """What measuring a feature might do to a row's prediction."""

    name: str
    gain: float  # The expected fall in log-loss (the information gain, in nats) or in squared error.
    low: float  # The 5th and 95th percentiles of `predictions`, widened to hold the prediction now.
    high: float
    chances: tuple[float, ...] = field(default=(), repr=False)  # Of each range or level of the result.
    predictions: tuple[float, ...] = field(default=(), repr=False)  # After each; they average to it now.


@dataclass(frozen=True)
class Step:
    """Means over rows that have each made their best purchase this many times, if they had the values."""

    n_purchases: int
    cost: float
    loss: float


def list_purchases(
    schema: Schema, costs: Costs | None = None, panels: Panels | None = None
) -> list[Purchase]:
    """What can be bought.

    A cost that is not given is 1, and a panel's columns are sold alone only at a cost.
    """
    found = {name: panel_columns(schema, name, columns) for name, columns in named_panels(panels).items()}
    if taken := [
        name for name in found if name in schema.features and schema.features.index(name) not in found[name]
    ]:
        raise InputError(f"The panel {taken[0]!r} has the name of a column that is not in it; rename it.")
    prices, known = dict[str, float](), [*found, *(column.name for column in schema.columns)]
    for key, cost in dict({} if costs is None else costs).items():
        if isinstance(key, tuple | frozenset):
            name = "+".join(map(str, key))
            found[name] = panel_columns(schema, name, list(key))
        else:
            name = find_column(known, _name(schema, key), hint=" `costs` names columns or panels.")
        if not (isinstance(cost, Real) and float(cost) > 0):
            raise InputError(f"The cost of {name!r} must be a number above 0, not {cost!r}.")
        prices[name] = float(cost)
    in_panels = {index for columns in found.values() for index in columns}
    for index, name in enumerate(schema.features):
        if index not in in_panels or name in prices:
            found.setdefault(name, (index,))
    return [Purchase(name, columns, prices.get(name, 1.0)) for name, columns in found.items()]


def named_panels(panels: Panels | None) -> Panels:
    if not isinstance(panels, Mapping | None):
        raise InputError(f"`panels` must be a dict from each panel's name to its columns, not {panels!r}.")
    return panels or {}


def panel_columns(schema: Schema, name: str, columns: Sequence[str]) -> tuple[int, ...]:
    if isinstance(columns, str) or not len(columns):
        raise InputError(f"The panel {name!r} needs a list of the model's features, not {columns!r}.")
    try:
        names = {find_column(schema.features, _name(schema, column), hint="") for column in columns}
    except InputError as error:
        raise InputError(f"The panel {name!r} can hold only the model's features. {error}") from None
    return tuple(sorted(map(schema.features.index, names)))


def purchase_gains(
    predictor: Predictor,
    table: Table,
    predictions: np.ndarray,
    known: Bool[np.ndarray, "row column"],
    purchases: Sequence[Purchase],
) -> Float[np.ndarray, "row purchase"]:
    """Each purchase's gain over its cost; NaN where the row has all of it already."""
    values, gains = predictor.distributions()[0], np.zeros((len(table), len(purchases)))
    owned = [predictor.schema.owned_by(purchase.columns) for purchase in purchases]
    joint = [at for at, features in enumerate(owned) if np.isin(features, values.features).sum() > 1]
    size = PANEL_BLOCK_ROWS if joint else BLOCK_ROWS
    for span in (slice(start, start + size) for start in range(0, len(table), size)):
        rows = table.take(span)
        prior = _prior(predictor, values, rows, predictions[span])
        alone = values.gains(rows, prior) * ~rows.observed
        gains[span] = np.transpose([alone[:, features].max(axis=1) for features in owned])
        for at in joint:  # Draws can fall short of the best single feature, which a panel never does.
            if len(some := np.flatnonzero((~rows.observed[:, owned[at]]).sum(axis=1) > 1)):
                together = values.joint_gain(rows.take(some), prior[some], owned[at])
                gains[span.start + some, at] = np.maximum(gains[span.start + some, at], together)
    is_done = np.transpose([known[:, purchase.columns].all(axis=1) for purchase in purchases])
    return np.where(is_done, np.nan, gains / [purchase.cost for purchase in purchases])


def column_gains(gains: np.ndarray, known: np.ndarray, purchases: Sequence[Purchase]) -> np.ndarray:
    """For each cell that is not known, the best of the `purchase_gains` that would bring it."""
    found = np.full(known.shape, np.nan)
    for purchase, gain in zip(purchases, gains.T, strict=True):
        best = np.fmax(found[:, purchase.columns], gain[:, None])
        found[:, purchase.columns] = best
    return np.where(known, np.nan, found)


def measurements(
    predictor: Predictor, row: Table, known: np.ndarray, code: int | None, reference: Table
) -> list[Measurement]:
    """What each column that the one row lacks might do to it, the best first.

    `code` is the class of interest.

    `reference` serves only a model from lsam 0.2.0, which kept nothing of its features' distribution.
    """
    if not (values := predictor.values or _from_reference(predictor, reference)):
        return []
    prediction = predictor.ensemble.predict(row)
    (prior,) = priors = _prior(predictor, values, row, prediction)
    if predictor.values:
        (gains,) = purchase_gains(predictor, row, prediction, known, list_purchases(predictor.schema))
    else:
        (gains,) = values.gains(row, priors)
    joint = prior[:, None, None] * values.results(row)[0]
    chances = joint.sum(axis=0)
    if code is None:
        now = float(prediction[0])
        afterwards = now + np.tensordot(values.means, joint / chances - prior[:, None, None], 1)
    else:
        now, group = float(prediction[0, code]), int(values.cuts[code])
        afterwards = now / max(prior[group], 1e-300) * joint[group] / chances
    found = []
    is_learned = [column.missing_rate < 1 for column in predictor.schema.used]
    for index in np.flatnonzero(~known[0] & is_learned):
        # A time's result is told by the most telling of its cycles.
        places = np.flatnonzero(predictor.schema.owners[values.features] == index)
        weights, after = np.ones(1), np.array([now])
        if len(places):
            place = places[(chances[places] * (afterwards[places] - now) ** 2).sum(axis=1).argmax()]
            weights, after = (array[place][chances[place] > 1e-5] for array in (chances, afterwards))
        low, high = np.quantile(after, [0.05, 0.95], weights=weights, method="inverted_cdf").tolist()
        low = float(predictor.ensemble.task.bounded(np.array(min(low, now))))
        name, results = predictor.schema.features[index], (tuple(weights.tolist()), tuple(after.tolist()))
        found.append(Measurement(name, float(gains[index]), low, max(high, now), *results))
    return sorted(found, key=lambda measurement: -measurement.gain)


def acquisition_curve(predictor: Predictor, table: Table, purchases: Sequence[Purchase]) -> list[Step]:
    """Labelled rows start with nothing known, and buy their own values back, the best for its cost first."""
    table, schema, task = table.balanced_sample(CURVE_ROWS), predictor.schema, predictor.ensemble.task
    contents = np.zeros((len(purchases), len(schema.features)), bool)
    for at, purchase in enumerate(purchases):
        contents[at, list(purchase.columns)] = True
    # Here we order the tests, so it means nothing who had one.
    blind = np.tile(
        np.array([column.missing_rate > 0 for column in schema.used])[schema.owners], (len(table), 1)
    )
    bought, spent, steps = (
        np.zeros((len(table), len(schema.features)), bool),
        np.zeros(len(table)),
        list[Step](),
    )
    while True:
        rows = replace(table, observed=table.observed & bought[:, schema.owners], blind=blind)
        predictions = predictor.ensemble.predict(rows)
        means = np.average([spent, task.row_losses(predictions, table.y)], axis=1, weights=table.row_weights)
        steps.append(Step(len(steps), *means.tolist()))
        settled = bought | ~table.observed[:, : len(schema.features)]
        if len(steps) > CURVE_STEPS or settled.all():
            return steps
        gains = np.nan_to_num(purchase_gains(predictor, rows, predictions, settled, purchases), nan=-1)
        best, can_buy = gains.argmax(axis=1), ~settled.all(axis=1)
        bought |= contents[best]
        spent += can_buy * np.array([purchase.cost for purchase in purchases])[best]


def _name(schema: Schema, key: Any) -> str:
    """A model that was fitted on an array knows its columns by position."""
    return f"x{key}" if not schema.named and isinstance(key, int | np.integer) else str(key)


def _prior(predictor: Predictor, values: ValueModel, table: Table, predictions: np.ndarray) -> np.ndarray:
    if predictor.ensemble.task.has_classes:
        return values.by_group(predictions)
    if not predictor.conformal:
        return values.own_prior(table)
    levels = ((np.arange(N_OUTCOMES) + 0.5) / N_OUTCOMES).tolist()
    return values.by_group(predictor.quantiles(table, predictions, levels))


def _from_reference(predictor: Predictor, reference: Table) -> ValueModel | None:
    """A value model from unlabelled rows, with outcomes that are drawn from their predictions."""
    if len(rows := reference.sample(5000)) < 5:
        return None
    labels = predictor.ensemble.predict(rows)
    if predictor.ensemble.task.has_classes:
        labels = (labels.cumsum(axis=1)[:, :-1] < np.random.default_rng(0).random((len(rows), 1))).sum(axis=1)
    return fit_value_model(replace(rows, labels=labels))
