"""Fit a `ValueModel`.

Its components are the leaves of small random trees, and gaps are left out of every count.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from lsam.estimator.value_model import GAP, N_BINS, ONE_HOT, Bins, ValueModel, normalised, to_bins
from lsam.model.basis import cap_counts
from lsam.table import Table

MAX_FEATURES = 128
MAX_CLASSES, N_RANGES = 32, 12  # The outcome's groups: its commonest classes, or ranges of a number.
N_TREES, MAX_LEAVES, ROWS_PER_LEAF = 16, 64, 25
MAX_PARAMETERS, TREE_CELLS, SAMPLED_CELLS = 2**21, 200_000, 500_000
LEAF_PRIOR, GROUP_PRIOR = 0.5, 2.0  # In rows: the pulls to the whole table, and to the whole leaf.
SMOOTHING = 0.2  # The weight of a neighbouring bin.
SIGNIFICANT = 2.5  # Standard errors of evidence.
UNPROVEN = 0.25  # A feature with less keeps this share of its effect.
NEAR_COPY = 0.3  # The deviation that is left after a line through the partner, as a share of the whole.
N_PARTNERS = 3
BOND = 10.0  # The standard errors of dependence that make a feature another's partner.
LIFT_PRIOR = 20.0  # In rows.


def fit_value_model(table: Table) -> ValueModel:
    table = table.sample(min(max(SAMPLED_CELLS // table.n_features, 1000), 20_000))
    cuts, groups = _outcome_groups(table)
    edges = np.stack([_edges(table, index) for index in range(table.n_features)])
    bins, outcomes = to_bins(table.values, table.observed, edges), np.eye(groups.max() + 1, dtype="f")[groups]
    evidence = _evidence(ONE_HOT[bins], outcomes)
    features = np.sort(np.argsort(-evidence, kind="stable")[:MAX_FEATURES])
    outcomes *= (table.row_weights / table.row_weights.mean())[:, None]
    means = np.zeros(outcomes.shape[1]) if table.n_classes else table.y @ outcomes / outcomes.sum(axis=0)
    is_ordered = (np.array(table.n_levels)[features] == 0) & np.isfinite(edges[features, 2])
    targets = outcomes > 0 if table.n_classes else groups
    shares, rates = _fit_mixture(
        bins[:, features], outcomes, targets, is_ordered, evidence[features] > SIGNIFICANT
    )
    partners, lifts = _fit_lifts(bins[:, features], outcomes, shares, rates)
    arrays = shares, rates.astype(np.float16), partners, lifts, _novelties(table, features, partners)
    model = ValueModel(features, edges[features], cuts, means, *arrays, importances=np.empty(0))
    return replace(model, importances=_importances(model, table))


def _importances(model: ValueModel, table: Table) -> np.ndarray:
    rng, rows = np.random.default_rng(0), table.sample(256)
    rows = replace(
        rows, observed=rows.observed & (rng.random(rows.values.shape) < rng.random((len(rows), 1)))
    )
    gains = (model.gains(rows, model.own_prior(rows)) * ~rows.observed).sum(axis=0)
    gains = gains / np.maximum((~rows.observed).sum(axis=0), 1) + 1e-300
    return gains / gains.sum()


def _outcome_groups(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """The model's `cuts`, and each row's group."""
    if table.n_classes:
        counts = np.bincount(table.y, minlength=table.n_classes)
        ranks = np.argsort(np.argsort(-counts, kind="stable")).clip(
            max=min(int(np.count_nonzero(counts)), MAX_CLASSES) - 1
        )
        return ranks.astype(float), ranks[table.y]
    cuts = _even_cuts(table.y, min(N_RANGES, max(len(table) // 20, 2)))
    return cuts, cuts.searchsorted(table.y)


def _even_cuts(values: np.ndarray, n_bins: int) -> np.ndarray:
    """The upper ends of all bins but the last. A value that fills the column takes only one bin."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= n_bins:
        return distinct[:-1]
    counts = cap_counts(counts, n_bins)
    ends = counts.cumsum().searchsorted(np.arange(1, n_bins) * counts.sum() // n_bins)
    return distinct[np.unique(ends[ends < len(distinct) - 1])]


def _edges(table: Table, index: int) -> np.ndarray:
    cuts = _even_cuts(table.values[table.observed[:, index], index], N_BINS)
    return np.append(cuts, [np.inf] * (N_BINS - 1 - len(cuts))).astype(np.float32)


def _evidence(cells: Float[np.ndarray, "row feature bin"], outcomes: np.ndarray) -> np.ndarray:
    """By how many standard errors each feature tells of the outcome: alone, or beside any one other."""
    by_group = np.tensordot(cells, outcomes, (0, 0))
    alone = np.maximum(_dependence(by_group[:, None]), _trend(by_group) - 0.3)  # Less for looking both ways.
    if not 1 < len(alone) <= MAX_FEATURES or (alone > SIGNIFICANT).all():
        return alone
    doubtful, groups = np.flatnonzero(alone <= SIGNIFICANT), outcomes.argmax(axis=1)
    parts = (cells[groups == group] for group in range(outcomes.shape[1]))
    counts = np.stack([np.tensordot(part[:, doubtful], part, (0, 0)) for part in parts], axis=-1)
    beside = _dependence(counts.transpose(0, 2, 3, 1, 4)).max(axis=1)
    alone[doubtful] = np.maximum(alone[doubtful], beside - np.sqrt(2 * np.log(len(alone))) + 1)  # Less luck.
    return alone


def _trend(counts: Float[np.ndarray, "feature bin group"]) -> Float[np.ndarray, " feature"]:
    """The correlation of bin and group in standard errors, which finds a steady slope in far fewer rows."""
    total = np.maximum(counts.sum(axis=(1, 2), keepdims=True), 1)
    places = np.arange(N_BINS)[:, None], np.arange(counts.shape[2])
    x, y = (place - (counts * place).sum(axis=(1, 2), keepdims=True) / total for place in places)
    xy, xx, yy = ((counts * product).sum(axis=(1, 2)) for product in (x * y, x * x, y * y))
    return np.abs(xy) * np.sqrt(total[:, 0, 0] / np.maximum(xx * yy, 1e-9))


def _dependence(counts: Float[np.ndarray, "*batch stratum bin group"]) -> Float[np.ndarray, "*batch"]:
    """Pearson's statistic of bin against group, summed over strata, as a normal score (Wilson-Hilferty)."""
    by_bin, by_group = counts.sum(axis=-1, keepdims=True), counts.sum(axis=-2, keepdims=True)
    total = by_bin.sum(axis=-2, keepdims=True)
    expected = by_bin * by_group / np.maximum(total, 1)
    terms = (counts - expected) ** 2 / np.maximum(expected, 1e-9) * (1 - 1 / np.maximum(total, 1))
    sizes = [(np.count_nonzero(margin, axis=(-2, -1)) - 1).clip(0) for margin in (by_bin, by_group)]
    freedom = np.maximum((sizes[0] * sizes[1]).sum(axis=-1), 1)
    return (np.cbrt(terms.sum(axis=(-3, -2, -1)) / freedom) - 1 + 2 / (9 * freedom)) * np.sqrt(4.5 * freedom)


def _fit_mixture(
    bins: Bins, outcomes: np.ndarray, targets: np.ndarray, is_ordered: np.ndarray, is_proven: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The `shares` and `rates` of all the trees' leaves. `outcomes` is one-hot, times each row's weight."""
    from scipy.sparse import csr_array
    from sklearn.tree import DecisionTreeRegressor

    (n_rows, n_features), n_groups, rng = bins.shape, outcomes.shape[1], np.random.default_rng(0)
    n_sampled = min(n_rows, TREE_CELLS // n_features)
    affordable = MAX_PARAMETERS // (N_TREES * n_groups * n_features * N_BINS)
    n_leaves = max(min(MAX_LEAVES, n_sampled // ROWS_PER_LEAF, affordable), 2)
    cells, leaves = ONE_HOT[bins], []
    overall = normalised(cells.sum(axis=0) + 1e-6)
    # A row with a gap goes down a tree by a value drawn at random, so that no split asks who was measured.
    draws = (rng.random(bins.shape)[:, :, None] > overall.cumsum(axis=1)).sum(axis=2)
    routed = np.where(bins == GAP, draws, bins).astype(np.float32)
    for index in range(N_TREES):
        tree = DecisionTreeRegressor(
            splitter="random", max_leaf_nodes=n_leaves, min_samples_leaf=ROWS_PER_LEAF // 3
        )
        rows = rng.choice(n_rows, n_sampled, replace=False)
        tree.set_params(max_features=0.4, random_state=index).fit(routed[rows], targets[rows])
        leaves.append(np.unique(tree.apply(routed), return_inverse=True)[1])
    starts = np.cumsum([0, *(found.max() + 1 for found in leaves)])
    places = (np.array(leaves) + starts[:-1, None] + starts[-1] * outcomes.argmax(axis=1)).ravel()
    weights, rows = np.tile(outcomes.sum(axis=1), N_TREES), np.tile(np.arange(n_rows), N_TREES)
    members = csr_array((weights, (places, rows)), (n_groups * starts[-1], n_rows))
    counts = (members @ cells.reshape(n_rows, -1)).reshape(-1, n_features, N_BINS)

    neighbours = SMOOTHING * is_ordered[:, None, None] * (np.eye(N_BINS, k=1) + np.eye(N_BINS, k=-1))
    spread = normalised((np.eye(N_BINS) + neighbours) * overall[:, None])
    counts = (counts.swapaxes(0, 1) @ spread).swapaxes(0, 1).reshape(n_groups, -1, n_features, N_BINS)
    rates = normalised(counts + GROUP_PRIOR * normalised(counts.sum(axis=0) + LEAF_PRIOR * overall))
    shares = members.sum(axis=1).reshape(n_groups, -1) + 0.3
    return shares / shares.sum(), overall + np.where(is_proven, 1, UNPROVEN).astype("f")[:, None] * (
        rates - overall
    )


def _fit_lifts(
    bins: Bins, outcomes: np.ndarray, shares: np.ndarray, rates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each feature, the others whose joint counts with it the mixture misses, and the corrections."""
    n_features, groups, cells = bins.shape[1], outcomes.argmax(axis=1), ONE_HOT[bins]

    def counts(group: int) -> tuple[np.ndarray, np.ndarray]:
        """Those found and those expected, as feature x other x its bin x bin."""
        rows, own = cells[groups == group], rates[group] * np.sqrt(shares[group], dtype="f")[:, None, None]
        flat = (array.reshape(len(array), -1) for array in (rows, own))
        shape = n_features, N_BINS, n_features, N_BINS
        found, implied = ((array.T @ array).reshape(shape).transpose(0, 2, 3, 1) for array in flat)
        return found, found.sum(axis=3, keepdims=True) * normalised(implied + 1e-20)

    misfit, freedom = np.zeros((2, n_features, n_features))
    for found, expected in map(counts, range(len(shares))):
        misfit += ((found - expected) ** 2 / (expected + 1)).sum(axis=(2, 3))
        freedom += (expected / (expected + 1)).sum(axis=(2, 3))
    bonds, own = (misfit - freedom) / np.sqrt(2 * freedom + 1), np.arange(n_features)[:, None]
    np.fill_diagonal(bonds, 0)
    partners = np.argsort(-bonds, axis=1, kind="stable")[:, :N_PARTNERS]
    partners = np.where(bonds[own, partners] > BOND, partners, own)
    chosen: Any = [[array[own, partners] for array in counts(group)] for group in range(len(shares))]
    found, expected = np.moveaxis(np.array(chosen), (0, 1), (-2, 0))
    common = (found.sum(axis=-2, keepdims=True) + 1) / (expected.sum(axis=-2, keepdims=True) + 1)
    lifts = common * (found + LIFT_PRIOR) / (common * expected + LIFT_PRIOR)
    lifts[partners == own] = 1
    return partners, np.concatenate([lifts, np.ones_like(lifts[:, :, :1])], axis=2)


def _novelties(table: Table, features: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """Below 1 for a near-copy of the partner.

    Bins alone would credit it with what the exact value has told.
    """
    novelties = np.ones(partners.shape, np.float32)
    for place, slot in np.argwhere(partners != np.arange(len(partners))[:, None]):
        pair = features[[place, partners[place, slot]]]
        both = table.values[:, pair][table.observed[:, pair].all(axis=1)]
        if len(both) > 2 and both.std(axis=0).all() and not any(table.n_levels[index] for index in pair):
            novelties[place, slot] = min(np.sqrt(abs(1 - np.corrcoef(both.T)[0, 1] ** 2)) / NEAR_COPY, 1)
    return novelties
