"""How much each feature of a very wide table should count at first, by a member's own training labels.

Among hundreds of features, a network learns the noise of the many before it finds the few that matter.
"""

import numpy as np
from jaxtyping import Float, Int

from lsam.table import Table
from lsam.tasks import fit_task

N_RANGES, N_LEVELS = 4, 8  # A number is tested by its quartiles, and a category by its commonest levels.
GAP = N_LEVELS
ONE_HOT = np.eye(GAP + 1, dtype=np.float32)
N_PARTNERS, PARTNER_LEVEL = 3, 0.01  # So many features, if significant at this level, are paired with all.
LEAST_RELEVANCE = 0.03  # Training can still find a feature that the tests missed.
BLOCK_FEATURES = 256

Bins = Int[np.ndarray, "row feature"]


def find_relevance(table: Table) -> Float[np.ndarray, " feature"]:
    """From near 0 to 1, by each feature's q-value (Storey, 2002) in a test against the outcome."""
    from scipy import stats

    task, bins = fit_task(table), _bins(table)
    residuals = task.output_gradients(np.zeros((len(table), len(task.base))), table.y)
    p_values = _test(bins, residuals)
    # Where most features tell a little, few p-values are large, and all features stay relevant.
    useless_share = min(2 * (p_values > 0.5).mean(), 1)
    partners = [
        at for at in np.argsort(p_values)[:N_PARTNERS] if p_values[at] * len(p_values) < PARTNER_LEVEL
    ]
    for partner in partners:  # A feature may matter only by changing a strong one's effect.
        cells = ONE_HOT[bins[:, partner]]
        unexplained = residuals - cells @ (cells.T @ residuals / np.maximum(cells.sum(axis=0), 1)[:, None])
        p_values = np.minimum(
            p_values, len(partners) * _test(bins, unexplained * _centred(bins[:, [partner]]))
        )
    q_values = useless_share * stats.false_discovery_control(p_values)
    return np.maximum((1 - q_values) ** 2, LEAST_RELEVANCE)


def _bins(table: Table) -> Bins:
    """Each value's quartile or level, or `GAP`."""
    places = np.arange(1, N_RANGES)[:, None] * table.observed.sum(axis=0) // N_RANGES
    cuts = np.take_along_axis(np.sort(np.where(table.observed, table.values, np.inf), axis=0), places, axis=0)
    quartiles = (table.values > cuts[:, None]).sum(axis=0, dtype=np.int8)
    bins = np.where(np.array(table.n_levels) > 0, table.values.clip(0, N_LEVELS - 1), quartiles)
    return np.where(table.observed, bins, GAP).astype(np.int8)


def _centred(bins: Bins) -> Float[np.ndarray, "row feature"]:
    """Each value's bin less its feature's mean bin, and 0 in a gap."""
    observed = bins != GAP
    return observed * (bins - bins.sum(axis=0, where=observed) / np.maximum(observed.sum(axis=0), 1))


def _test(bins: Bins, residuals: Float[np.ndarray, "row output"]) -> Float[np.ndarray, " feature"]:
    """Each feature's p-value, from one test for a steady effect on the residuals and one for any other."""
    from scipy import stats

    directions, spreads, _ = np.linalg.svd(residuals - residuals.mean(axis=0), full_matrices=False)
    white = (directions[:, spreads > 1e-5 * spreads[0]] * len(residuals) ** 0.5).astype(np.float32)
    n_outputs, p_values = max(white.shape[1], 1), []
    for start in range(0, bins.shape[1], BLOCK_FEATURES):
        block = bins[:, start : start + BLOCK_FEATURES]
        cells, centred = ONE_HOT[block], _centred(block)
        counts = cells.sum(axis=0)
        whole = ((np.tensordot(cells, white, (0, 0)) ** 2).sum(axis=2) / np.maximum(counts, 1)).sum(axis=1)
        trend = ((centred.T @ white) ** 2).sum(axis=1) / np.maximum((centred**2).sum(axis=0), 1e-9)
        n_bends = np.count_nonzero(counts, axis=1) - 2
        steady, bent = stats.chi2.sf(trend, n_outputs), stats.chi2.sf(whole - trend, n_bends * n_outputs)
        # The two are independent, so this is uniform for a useless feature.
        p_values.append(np.where(n_bends > 0, 1 - (1 - np.minimum(steady, bent)) ** 2, steady))
    return np.concatenate(p_values)
