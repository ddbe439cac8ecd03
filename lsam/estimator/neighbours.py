"""The values that a row's unmeasured features might take, borrowed from rows that resemble it."""

import numpy as np
from jaxtyping import Float, Int

from lsam.table import Table

N_BINS = 8
FEWEST_DONORS, MOST_DONORS = 5, 64
POOL_CELLS, FEWEST_POOL_ROWS = 1_000_000, 500


def plausible_values(row: Table, pool: Table) -> dict[int, np.ndarray]:
    """For each feature that the one row lacks and enough of the pool has, its values in the nearest rows.

    Nearness is measured afresh for each feature, by the observed features that tell most about it. One
    distance for all would be swamped by the irrelevant ones, and miss that a near-copy is already known.
    """
    pool = pool.sample(max(POOL_CELLS // pool.n_features, FEWEST_POOL_ROWS))
    known = np.flatnonzero(row.observed[0])
    bins, distances = np.zeros(pool.values.shape, int), np.zeros(pool.values.shape)
    for at in np.flatnonzero(pool.observed.any(axis=0)).tolist():
        has = pool.observed[:, at]
        bins[has, at], squares = _compare(pool.values[has, at], row.values[0, at], pool.n_levels[at] > 0)
        distances[:, at] = squares.mean()  # What to expect where a row has a gap.
        distances[has, at] = squares

    values = {}
    for at in np.flatnonzero(~row.observed[0]).tolist():
        donors = np.flatnonzero(pool.observed[:, at])
        if len(donors) >= FEWEST_DONORS:
            cells = np.ix_(donors, known)
            # For normal variables this is r^2 / (1 - r^2), the precision that one lends to the other.
            relevance = np.expm1(2 * _information(bins[donors, at], bins[cells], pool.observed[cells]))
            n_nearest = np.clip(round(2 * len(donors) ** 0.5), FEWEST_DONORS, MOST_DONORS)
            # Shuffled, or ties would go to the top of a file that may be sorted.
            order = np.random.default_rng(0).permutation(len(donors))
            nearest = order[np.argsort((distances[cells] @ relevance)[order], kind="stable")[:n_nearest]]
            values[at] = pool.values[donors[nearest], at]
    return values


def _compare(values: np.ndarray, value: float, is_category: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each value's bin, and its squared distance from `value` on a scale where the variance is about 1."""
    if is_category:
        return np.minimum(values, N_BINS - 1), 2.0 * (values != value)
    ordered, both = np.sort(values), np.append(values, value)
    ranks = (ordered.searchsorted(both, "left") + ordered.searchsorted(both, "right")) / (2 * len(values))
    return ranks[:-1] * N_BINS, 12 * (ranks[:-1] - ranks[-1]) ** 2


def _information(
    target: Int[np.ndarray, " row"], bins: Int[np.ndarray, "row feature"], observed: np.ndarray
) -> Float[np.ndarray, " feature"]:
    """Mutual information with each feature, where both are observed, less what chance would give."""
    n_features = bins.shape[1]
    cells = (np.arange(n_features) * N_BINS + bins) * N_BINS + target[:, None]
    counts = np.bincount(cells[observed], minlength=n_features * N_BINS**2).reshape(-1, N_BINS, N_BINS)
    total = np.maximum(counts.sum(axis=(1, 2)), 1)

    def entropy(cells: np.ndarray) -> np.ndarray:  # With the Miller-Madow correction.
        shares = cells / total[:, None]
        plain = -(shares * np.log(np.where(cells, shares, 1))).sum(axis=1)
        return plain + np.maximum(np.count_nonzero(cells, axis=1) - 1, 0) / (2 * total)

    joint = entropy(counts.reshape(-1, N_BINS**2))
    return np.maximum(entropy(counts.sum(axis=1)) + entropy(counts.sum(axis=2)) - joint, 0)
