"""What a member reads from its own training labels before it trains: cut points, and telling gaps."""

import numpy as np
from jaxtyping import Float

from lsam.table import Table
from lsam.tasks import fit_task

MAX_LEAVES = 24
MIN_GAIN, MIN_SHARE = 10.0, 0.25  # In bits, or in variances of the outcome; and as a share of its node's.
MAX_CELLS, MIN_ROWS = 200_000, 1_000  # A larger table is sampled.


def find_cuts(table: Table, rows: np.ndarray) -> dict[int, list[float]]:
    """By feature, the values at which a small tree on the sorted `rows` splits sharply; the best first."""
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    train = sample_rows(table, rows, MAX_CELLS)
    task = fit_task(train)
    model = DecisionTreeClassifier(criterion="entropy") if task.has_classes else DecisionTreeRegressor()
    model.set_params(max_leaf_nodes=MAX_LEAVES, min_impurity_decrease=MIN_GAIN / len(train), random_state=0)
    tree = model.fit(np.where(train.observed, train.values, np.nan), task.targets(train.y)).tree_

    total = tree.impurity * tree.n_node_samples
    gains = total - total[tree.children_left] - total[tree.children_right]
    # A leaf has a negative feature, and a split between gaps and values an infinite threshold.
    is_sharp = (
        (tree.feature >= 0) & np.isfinite(tree.threshold) & (gains > np.maximum(MIN_GAIN, MIN_SHARE * total))
    )
    cuts: dict[int, list[float]] = {}
    for node in np.argsort(-gains):
        if is_sharp[node] and not table.n_levels[feature := int(tree.feature[node])]:
            cuts.setdefault(feature, []).append(tree.threshold[node])
    return cuts


def gap_evidence(table: Table, rows: np.ndarray) -> Float[np.ndarray, " feature"]:
    """By how many standard errors each feature's gaps go with the outcome, in the sorted `rows`."""
    train = sample_rows(table, rows, 5 * MAX_CELLS)
    task = fit_task(train)
    residuals = task.output_gradients(np.zeros((len(train), len(task.base))), train.y)
    gaps = train.observed - train.observed.mean(axis=0)
    errors = np.outer(gaps.std(axis=0), residuals.std(axis=0)) * len(train) ** 0.5
    return (np.abs(gaps.T @ residuals) / np.maximum(errors, 1e-6)).max(axis=1)


def sample_rows(table: Table, rows: np.ndarray, n_cells: int) -> Table:
    """Some of the sorted `rows`, with about this many cells between them."""
    n_rows = min(max(n_cells // table.n_features, MIN_ROWS), len(rows))
    return table.take(np.sort(np.random.default_rng(len(rows)).choice(rows, n_rows, replace=False)))
