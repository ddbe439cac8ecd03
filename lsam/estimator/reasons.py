"""Shapley values of each row's prediction: first of its values, and then of which were measured.

The values are revealed to a model that is blind to who was measured, from nothing to all. Then, with all
values there, it is let in on whether each column was measured. So a test that was ordered for the sick gets
credit for being ordered, and its result only for what the result says.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import tee
from math import comb
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from lsam.estimator.ensemble import Query
from lsam.estimator.predictor import Predictor
from lsam.table import Table

VALUE_SUBSETS, MEASURED_SUBSETS = 384, 128  # For each row, unless one order and its reverse take more.


@dataclass(frozen=True, eq=False)
class Reasons:
    """For each row, `baseline`, the `values` and the `measured` add up to `prediction`."""

    codes: np.ndarray | None  # The class whose probability is explained; None for a number.
    prediction: Float[np.ndarray, " row"]
    baseline: Float[np.ndarray, " row"]  # The prediction with everything hidden.
    values: Float[np.ndarray, "row column"]
    measured: Float[np.ndarray, "row column"]  # Of having been measured, or of not having been.


class Design(NamedTuple):
    """Shapley values as weighted differences between coalitions. The first is empty, and the last full."""

    coalitions: Bool[np.ndarray, "coalition player"]
    before: np.ndarray  # Player x step: the coalition without the player, and the one with it.
    after: np.ndarray
    weights: np.ndarray


def find_reasons(predictor: Predictor, table: Table, code: int | None, effort: int = 1) -> Reasons:
    """With no `code`, a classifier explains each row's likeliest class. `effort` multiplies the subsets."""
    ensemble, owners, n_columns = predictor.ensemble, predictor.schema.owners, len(predictor.schema.features)
    prediction, codes = ensemble.predict(table), None
    if ensemble.task.has_classes:
        codes = prediction.argmax(axis=1) if code is None else np.full(len(table), code)
        prediction = prediction[np.arange(len(table)), codes]
    had_gaps = np.array([column.missing_rate > 0 for column in predictor.schema.used])

    def games() -> Iterator[tuple[Query, bool, np.ndarray, Design]]:
        for row in range(len(table)):
            observed = table.observed[row : row + 1][0, :n_columns]
            counts = ensemble.reads_gaps(table.take(slice(row, row + 1)))[0, :n_columns] & (
                had_gaps | ~observed
            )
            for of_values, players in ((True, np.flatnonzero(observed)), (False, np.flatnonzero(counts))):
                if of_values or len(players):
                    design = _design(
                        len(players), effort * (VALUE_SUBSETS if of_values else MEASURED_SUBSETS)
                    )
                    # In either game, the columns that are no players stand as they do at its end.
                    mask = np.ones((len(design.coalitions), n_columns), bool)
                    mask[:, players] = design.coalitions
                    mask, blind = mask[:, owners], counts[owners]
                    query = Query(row, mask, ~blind) if of_values else Query(row, np.ones_like(mask), mask)
                    yield query, of_values, players, design

    baseline, parts = np.empty(len(table)), np.zeros((2, len(table), n_columns))
    asked, described = tee(games())
    answers = ensemble.predict_subsets(table, (query for query, *_ in asked))
    for (query, of_values, players, design), found in zip(described, answers, strict=True):
        found = found if codes is None else found[:, codes[query.row]]
        parts[int(not of_values), query.row, players] = (
            (found[design.after] - found[design.before]) * design.weights
        ).sum(axis=1)
        if of_values:
            baseline[query.row] = found[0]
    return Reasons(codes, prediction, baseline, *parts)


@lru_cache(64)
def _design(n_players: int, n_subsets: int) -> Design:
    """Every coalition, if there are no more than `n_subsets`, or else random orders and their reverses."""
    players = np.arange(n_players)
    if 2**n_players <= n_subsets:
        numbers = np.arange(2**n_players)
        coalitions = (numbers[:, None] >> players) % 2 == 1
        before = np.array([numbers[~has] for has in coalitions.T], int).reshape(n_players, len(numbers) // 2)
        by_size = np.array([1 / (n_players * comb(n_players - 1, size)) for size in range(n_players)])
        return Design(
            coalitions, before, before + 2 ** players[:, None], by_size[coalitions.sum(axis=1)[before]]
        )
    n_pairs = max(n_subsets // (2 * n_players + 2), 1)
    forward = np.random.default_rng(0).permuted(np.tile(players, (n_pairs, 1)), axis=1)
    turns = np.concatenate([forward, n_players - 1 - forward])  # A pair is exact for interactions of two.
    coalitions = (turns[:, None] < np.arange(n_players + 1)[:, None]).reshape(-1, n_players)
    before = turns.T + (n_players + 1) * np.arange(len(turns))
    return Design(coalitions, before, before + 1, np.array(1 / len(turns)))
