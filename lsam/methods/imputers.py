"""Imputers, fitted on the features of training rows alone. All but "none" hold both tables in memory."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np
from jaxtyping import Float

from lsam.errors import InputError
from lsam.plugin_code import fingerprints
from lsam.plugins import is_plugin, make_estimator
from lsam.table import Table

Matrix = Float[np.ndarray, "row feature"]  # NaN is a gap.

REVISION = 1  # Raise this when an imputer comes to fill in other values.
IMPUTERS = ("none", "simple", "simple-flags", "iterative", "miceforest")
MIN_MODELLED_ROWS = 10  # A column or a level seen less often than this is not worth a model.
FOREST_ROUNDS = 3
FOREST = {"num_iterations": 10, "max_bin": 63, "force_col_wise": True, "num_threads": 1}
MODELLED_LEVELS = 16  # Each level costs a model trees or a column, so only the commonest are predicted.


def check_imputer(name: str) -> None:
    if is_plugin(name):
        if not hasattr(make_estimator("imputer", name, {}), "transform"):
            raise InputError(f"The imputer {name!r} has no transform method.")
    elif name not in IMPUTERS:
        raise InputError(
            f"Unknown imputer {name!r}; choose from {', '.join(IMPUTERS)} or package.module:factory."
        )


def imputer_code(name: str) -> list[str]:
    """The versions of the code that an imputer runs, so that a study notices a change to it."""
    if name == "none":
        return []
    libraries = {"iterative": ["scikit-learn"], "miceforest": ["miceforest", "lightgbm"]}.get(name, [])
    return [str(REVISION), *map(version, libraries), *fingerprints(name)]


def impute(name: str, train: Table, test: Table, seed: int) -> tuple[Table, Table]:
    """Fill every gap, except in columns that are empty in `train`.

    What a model does not cover gets the mean or the mode. "simple-flags" appends a category, 1 for a
    gap, for each column that has gaps in `train`.
    """
    train, test = train.take(slice(None)), test.take(slice(None))
    if train.observed.all() and test.observed.all():
        return train, test
    counts = train.observed.sum(axis=0)
    typical, pair = _typical(train, counts), [(table.values, table.observed) for table in (train, test)]
    if name not in ("simple", "simple-flags"):
        both = [np.where(known, cells, np.nan) for cells, known in pair]
        _fill_by_model(name, both, train.n_levels, seed)
        pair = [(cells, ~np.isnan(cells)) for cells in both]
    flagged = np.flatnonzero((counts > 0) & (counts < len(train)) & (name == "simple-flags"))

    def finish(table: Table, cells: Matrix, known: np.ndarray) -> Table:
        cells, observed = np.where(known, cells, typical), known | (counts > 0)
        if len(flagged):
            flags = ~table.observed[:, flagged]
            cells, observed = np.hstack([cells, flags]), np.hstack([observed, np.ones_like(flags)])
        return replace(table, values=cells, observed=observed, n_levels=table.n_levels + (2,) * len(flagged))

    return finish(train, *pair[0]), finish(test, *pair[1])


def _typical(table: Table, counts: np.ndarray) -> np.ndarray:
    """Each feature's mean or commonest level, and 0 if it is empty."""
    typical = table.values.sum(axis=0, dtype=float, where=table.observed) / np.maximum(counts, 1)
    for index in np.flatnonzero(table.n_levels):
        codes = table.values[table.observed[:, index], index].astype(int)
        typical[index] = np.bincount(codes, minlength=1).argmax()
    return typical.astype(np.float32)


def _fill_by_model(name: str, pair: list[Matrix], n_levels: Sequence[int], seed: int) -> None:
    """Fill, in place, the gaps of the columns that vary and are observed often enough to be modelled."""
    known = [cells.astype(float) for cells in pair]
    columns = []
    for index, count in enumerate(n_levels):
        if count and name == "iterative":
            continue
        column = known[0][:, index]
        if count:
            counts = np.bincount(column[~np.isnan(column)].astype(int))
            common = np.argsort(-counts, kind="stable")[:MODELLED_LEVELS]
            for cells in known:
                cells[~np.isin(cells[:, index], common[counts[common] >= MIN_MODELLED_ROWS]), index] = np.nan
        present = column[~np.isnan(column)]
        if len(present) >= MIN_MODELLED_ROWS and present.min() < present.max():
            columns.append(index)
    if len(columns) < (1 if is_plugin(name) else 2):
        return
    train, test = (cells[:, columns] for cells in known)
    is_category = [bool(n_levels[index]) for index in columns]
    if name == "iterative":
        guesses = _iterative(train, test, seed)
    elif name == "miceforest":
        guesses = _forest(train, test, is_category, seed)
    else:
        guesses = _plugged(name, train, test, is_category, seed)
    for cells, guess in zip(pair, guesses, strict=True):
        given = cells[:, columns]
        filled = np.where(np.isnan(given), guess, given)
        cells[:, columns] = filled


def _iterative(train: Matrix, test: Matrix, seed: int) -> tuple[Matrix, Matrix]:
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore"):  # scikit-learn 1.10 says that it needs this no longer.
        from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    imputer = IterativeImputer(max_iter=10, n_nearest_features=10, random_state=seed % 2**32)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Ten rounds are the method.
        return imputer.fit_transform(train), imputer.transform(test) if len(test) else test


def _plugged(
    path: str, train: Matrix, test: Matrix, is_category: Sequence[bool], seed: int
) -> tuple[Matrix, Matrix]:
    """Run a user's imputer. Categories go in one-hot, and come back as the level that scores highest."""
    levels = [
        np.unique(column[~np.isnan(column)]) if category else None
        for column, category in zip(train.T, is_category, strict=True)
    ]
    ends = np.cumsum([1 if codes is None else len(codes) for codes in levels])

    def spread(cells: Matrix) -> Matrix:
        pairs = zip(cells.T[:, :, None], levels, strict=True)
        blocks = [x if codes is None else np.where(np.isnan(x), np.nan, x == codes) for x, codes in pairs]
        return np.hstack(blocks)

    def gather(filled: Any) -> Matrix:
        if np.shape(filled)[1] != ends[-1]:
            raise InputError(f"{path} must return the {ends[-1]} columns it gets, not {np.shape(filled)[1]}.")
        pairs = zip(np.split(np.asarray(filled, float), ends[:-1], axis=1), levels, strict=True)
        return np.column_stack([x[:, 0] if codes is None else codes[x.argmax(axis=1)] for x, codes in pairs])

    imputer = make_estimator("imputer", path, {}, seed)
    return gather(imputer.fit_transform(spread(train))), gather(imputer.transform(spread(test)))


def _forest(train: Matrix, test: Matrix, is_category: Sequence[bool], seed: int) -> tuple[Matrix, Matrix]:
    """Impute with miceforest. If `test` has gaps in columns where `train` has none, it gets a new fit."""
    import pandas as pd
    from miceforest import ImputationKernel

    names = np.array([f"x{index}" for index in range(train.shape[1])], object)
    types = {
        name: pd.CategoricalDtype(np.unique(column[~np.isnan(column)])) if category else float
        for name, column, category in zip(names, train.T, is_category, strict=True)
    }

    def frame(cells: Matrix) -> pd.DataFrame:
        return pd.DataFrame(cells, columns=names).astype(types)

    def grow(modelled: np.ndarray) -> ImputationKernel:
        # A last row of gaps names the columns to model. It also keeps miceforest, which sizes its row
        # index by a column's last gap, from wrapping round after 256 rows.
        last_row = np.where(modelled, np.nan, train[0])
        kernel = ImputationKernel(
            frame(np.vstack([train, last_row])),
            variable_schema={name: names[names != name].tolist() for name in names[modelled]},
            mean_match_strategy="fast",  # Draws a level; matching on log odds fails at a probability of 1.
            initialize_empty=True,  # Random first values would stay the predictors for `test`.
            random_state=seed % 2**32,
        )
        kernel.mice(FOREST_ROUNDS, **FOREST)
        return kernel

    in_train, in_test = (np.isnan(cells).any(axis=0) for cells in (train, test))
    with warnings.catch_warnings(action="ignore"):  # Advice on rare levels and fragmented frames, per column.
        kernel = grow(in_train) if in_train.any() else None
        filled = kernel.complete_data().to_numpy(float)[:-1] if kernel else train
        if in_test.any():
            if kernel is None or (in_test & ~in_train).any():
                kernel = grow(in_train | in_test)
            # Unless the round is named, new rows come back as they were before the first.
            test = kernel.impute_new_data(frame(test)).complete_data(iteration=FOREST_ROUNDS).to_numpy(float)
    return filled, test
