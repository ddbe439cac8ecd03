"""The scikit-learn estimators."""

import json
from collections.abc import Mapping, Sequence, Set
from copy import copy
from dataclasses import replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import base
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state

from lsam.config import MAX_MEMBERS
from lsam.data.arrays import as_dataset
from lsam.data.conventions import Conventions
from lsam.data.dataset import Dataset
from lsam.data.new_table import NewTable
from lsam.data.options import ReadOptions
from lsam.data.sources import Source, load_dataset
from lsam.errors import InputError
from lsam.estimator.acquisition import Panels, column_gains, list_purchases, purchase_gains
from lsam.estimator.drift import Drift
from lsam.estimator.labelled import positive_class
from lsam.estimator.predictor import Predictor
from lsam.estimator.reasons import find_reasons
from lsam.estimator.saving import save_predictor
from lsam.files.frames import Frame
from lsam.presets import Settings, resolve_settings
from lsam.table import Table
from lsam.tasks import TaskName
from lsam.terminal import progress_bar


class _LSAM(base.ClassNamePrefixFeaturesOutMixin, base.TransformerMixin, base.BaseEstimator):
    _task: ClassVar[TaskName]

    def __init__(
        self,
        preset: str = "default",
        *,
        settings: Settings = None,
        n_folds: int | None = None,
        categorical: Sequence[str | int] | None = None,
        read_options: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: bool = False,
    ) -> None:
        self.preset = preset
        self.settings = settings
        self.n_folds = n_folds
        self.categorical = categorical
        self.read_options = read_options
        self.random_state = random_state
        self.verbose = verbose

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn.

        A name such as `settings__steps` changes that one setting, for a grid search.
        """
        changes = {
            key.removeprefix("settings__"): params.pop(key)
            for key in list(params)
            if key.startswith("settings__")
        }
        super().set_params(**params)
        if changes:
            if isinstance(self.settings, Sequence):
                self.settings = [{**setting, **changes} for setting in self.settings]
            else:
                self.settings = {**(self.settings or {}), **changes}
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, times: Any = None) -> Self:
        """Fit on a NumPy, pandas, Polars or Arrow table or dicts, gaps and all, or on the path of a file.

        With a path, the other arguments are names of columns, and the file is never loaded whole.
        Rows with the same value in `groups` stay on one side of every split. By default copies do, and rows
        that share an id; `groups=False` turns that off. With `times`, validation is only on later rows, and
        the model then trains on all. Rows without a label, or of weight 0, are left out.
        """
        resolve_settings(self.preset, self.settings)  # Refuses a bad setting before a large table is read.
        if self.n_folds is not None and not (
            isinstance(self.n_folds, Integral) and 1 <= self.n_folds <= MAX_MEMBERS
        ):
            raise InputError(f"`n_folds` must be None or from 1 to {MAX_MEMBERS}, not {self.n_folds!r}.")
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        given = self.random_state
        seed = int(given if isinstance(given, Integral) else check_random_state(given).randint(2**31))
        declared = [] if self.categorical is None else np.array(self.categorical, object, ndmin=1).tolist()
        dataset = self._dataset(X, y, declared, sample_weight=sample_weight, groups=groups, times=times)
        from lsam.estimator.fitting import fit_predictor  # Only a fit needs JAX.

        with progress_bar("Training", shown=bool(self.verbose)) as update:
            predictor = fit_predictor(
                dataset, self.preset, self.settings, n_folds=self.n_folds, seed=seed, on_progress=update
            )
        # As JSON holds them, so that a model can always be saved.
        parameters = self.get_params(deep=False) | {"random_state": seed, "categorical": declared or None}
        plain = json.loads(json.dumps(parameters, default=_as_json))
        return self._adopt(replace(predictor, parameters=plain))

    def _dataset(self, X: Any, y: Any, categorical: list[Any], **roles: Any) -> Dataset:
        options = ReadOptions(**self.read_options or {})
        if not isinstance(X, str | PathLike):
            return as_dataset(X, y, self._task, categorical, options, **roles)
        for argument, name in [("y", y), *roles.items(), *(("categorical", name) for name in categorical)]:
            if not (isinstance(name, str | None) or (argument, name is False) == ("groups", True)):
                raise InputError(f"X is a path, so `{argument}` must name a column.")
        columns = y, self._task, roles["groups"], roles["times"], roles["sample_weight"]
        return load_dataset(Source(str(X), *columns, categorical=tuple(categorical), options=options))

    def adapt(self, X: Any) -> Self:
        """A copy for a site that measures other things than training did, from that site's unlabelled rows.

        It finds the columns whose rate of gaps has moved, and the copy reads no meaning into whether those
        were measured. Their names replace its `adapted_features_`. X may be the path of a file.
        """
        drift = Drift(schema := self._fitted.schema)
        if isinstance(X, str | PathLike):
            for *_, table in NewTable.open(schema, str(X)).encoded_batches():
                drift.add(table)
        else:
            drift.add(self._encode(X))
        return copy(self)._adopt(self._fitted.adapt(drift))

    def blinded(self, columns: Sequence[str] | None = None) -> Self:
        """A copy for which it means nothing whether these columns, by default all, were measured.

        Use it where the model's own advice decides who is tested. It adds to `adapted_features_`.
        """
        schema = self._fitted.schema
        names = schema.features if columns is None else np.atleast_1d(columns).astype(str).tolist()
        earlier = schema.names_of(self._fitted.ensemble.blind)
        return copy(self)._adopt(self._fitted.blind_to([*earlier, *names]))

    def measurement_gains(self, X: Any, costs: Any = None, panels: Panels | None = None) -> Any:
        """Row x column of X: the expected fall in loss from measuring each cell, over its cost.

        A cell that is known already, or is in no feature's column, is NaN. `costs` maps the name of a column
        or of one of the `panels`, or a tuple of columns that are bought together, to a cost; the default is
        1. It may also be a cost for each column of X. Every cell of a panel gets the whole panel's figure.
        """
        predictor, table = self._fitted, self._encode(X)
        if not (costs is None or hasattr(costs, "items")):
            (by_column,) = np.atleast_2d(costs)
            if len(by_column) != Frame(X).n_columns:
                raise InputError(
                    f"X has {Frame(X).n_columns} columns, but there are {len(by_column)} `costs`."
                )
            places = zip(predictor.schema.features, predictor.schema.positions(Frame(X)), strict=True)
            costs = {name: by_column[position] for name, position in places if position is not None}
        purchases, known = list_purchases(predictor.schema, costs, panels), predictor.schema.known(X, table)
        gains = purchase_gains(predictor, table, predictor.ensemble.predict(table), known, purchases)
        return self._like(X, column_gains(gains, known, purchases), np.nan)

    def contributions(self, X: Any, *, of: str = "values", positive: Any = None) -> Any:
        """Row x column of X: Shapley values of the prediction, or of a class's probability.

        They are `of` the "values", of whether each was "measured", or of "both", which add up to the
        prediction less `baseline()`. The class is `positive`: by default the event of two classes, or each
        row's likeliest.
        """
        if of not in (parts := {"values": (1, 0), "measured": (0, 1), "both": (1, 1)}):
            raise InputError(f"`of` must be one of {', '.join(parts)}, not {of!r}.")
        reasons = find_reasons(self._fitted, self._encode(X), positive_class(self._fitted, positive))
        return self._like(X, np.tensordot(parts[of], [reasons.values, reasons.measured], 1), 0.0)

    def baseline(self) -> Any:
        """The prediction with nothing known, where contributions start: a number, or one for each class."""
        n_levels = self._fitted.schema.n_levels
        nothing = np.zeros((1, len(n_levels)), bool)
        row = Table(values=nothing.astype(np.float32), observed=nothing, blind=~nothing, n_levels=n_levels)
        return self._fitted.ensemble.predict(row)[0]

    def transform(self, X: Any) -> np.ndarray:
        """The latent z of each row, from the first member of the weightiest setting."""
        return self._fitted.ensemble.latent(self._encode(X))

    def save(self, path: str | Path) -> None:
        """Write a folder that `lsam.load` and the command line can read."""
        save_predictor(self._fitted, path)

    def export(self, path: str | Path) -> None:
        """Write one ONNX file, which takes the raw columns by name and needs only onnxruntime."""
        from lsam.estimator.export.model_file import export_onnx

        export_onnx(self._fitted, path)

    @property
    def _fitted(self) -> Predictor:
        if not hasattr(self, "predictor_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit first.")
        return self.predictor_

    def _encode(self, X: Any) -> Table:
        """A `decimal` or `day_first` that was set after the fit holds, whatever the cells show."""
        fitted = self._fitted.parameters.get("read_options") or {}
        given = {name: (self.read_options or {}).get(name) for name in ("decimal", "day_first")}
        stated: dict[str, Any] = {name: value for name, value in given.items() if fitted.get(name) != value}
        return self._fitted.schema.encode(X, conventions=Conventions(ReadOptions(**stated)))

    def _like(self, X: Any, by_feature: np.ndarray, filler: float) -> Any:
        """The features' figures in the places of X's columns: a frame if X is pandas', or else an array.

        Rows that are dicts have no columns of their own, and get a frame of all the features.
        """
        import pandas as pd

        if (frame := Frame(X)).lacks_key is not None:
            return pd.DataFrame(by_feature, columns=list(self._fitted.schema.features))
        figures = np.full((frame.n_rows, frame.n_columns), filler)
        for index, position in enumerate(self._fitted.schema.positions(frame)):
            if position is not None:
                figures[:, position] = by_feature[:, index]
        return pd.DataFrame(figures, X.index, X.columns) if hasattr(X, "iloc") else figures

    def _adopt(self, predictor: Predictor) -> Self:
        schema, ensemble = predictor.schema, predictor.ensemble
        self.predictor_ = predictor
        self.n_features_in_ = len(schema.columns)
        self._n_features_out = ensemble.leader.network.d_model
        self.validation_scores_ = ensemble.scores
        self.adapted_features_ = schema.names_of(ensemble.blind)
        learned = dict(zip(schema.features, ensemble.drop_probabilities(len(schema.features)), strict=True))
        self.drop_probabilities_ = np.array([learned.get(column.name, 1.0) for column in schema.columns])
        if predictor.values:
            shares = dict(
                zip(schema.features, np.bincount(schema.owners, predictor.values.importances), strict=True)
            )
            self.feature_importances_ = np.array([shares.get(column.name, 0.0) for column in schema.columns])
        self.__dict__.pop("feature_names_in_", None)
        if schema.named:
            self.feature_names_in_ = np.array([column.name for column in schema.columns], object)
        if ensemble.task.has_classes:
            self.classes_ = schema.classes
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


class LSAMClassifier(base.ClassifierMixin, _LSAM):
    """Calibrated class probabilities from tables with gaps, without imputation.

    Parameters
    ----------
    preset : "default", "best" or "paper"
        A blend of small networks, a larger blend in up to five times as long, or the published network.
    settings : dict or list of dicts, optional
        A dict changes every setting of the preset, as `{"steps": 600}` does. A list gives the settings
        to train and blend, such as those that `lsam tune` found.
    n_folds : int, optional
        Members per setting, each with its own validation fold: 7, fewer past 5,000 rows; 1 for the paper.
    categorical : list of names or positions, optional
        Columns of numbers that are codes. Text and declared categories need no mention.
    read_options : dict, optional
        How to read cells: `missing` (more codes for a gap), `decimal` and `day_first`. For a file, also
        `encoding`, `separator`, `header` and `sheet`.
    random_state : int, RandomState or None
        Fixes the splits, the initial weights and the dropout.
    verbose : bool
        Whether a fit shows a progress bar.

    Attributes
    ----------
    feature_importances_ : array, one per column of X
        Shares of what the values tell of the outcome, averaged over subsets of the other columns.
    drop_probabilities_ : array, one per column of X
        Learned by concrete dropout; low for useful features, and 1 for columns left out.
    validation_scores_ : dict
        Scores on the rows held out during the fit. They also chose the stopping point, so they flatter.
    """

    _task = "classification"

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._fitted.ensemble.predict(self._encode(X))

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_set(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Row x class, boolean: sets that hold each class in this share of its rows with such gaps."""
        table = self._encode(X)
        return self._fitted.sets(table, self._fitted.ensemble.predict(table), coverage)


class LSAMRegressor(base.RegressorMixin, _LSAM):
    """Numeric outcomes from tables with gaps. Parameters and attributes are as for `LSAMClassifier`."""

    _task = "regression"

    def predict(self, X: Any) -> np.ndarray:
        return self._fitted.ensemble.predict(self._encode(X))

    def predict_quantiles(self, X: Any, quantiles: Sequence[float] = (0.1, 0.5, 0.9)) -> np.ndarray:
        """Row x quantile, of the outcome's distribution given what each row has and lacks."""
        table, levels = self._encode(X), np.atleast_1d(quantiles).tolist()
        return self._fitted.quantiles(table, self._fitted.ensemble.predict(table), levels)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Row x 2: bounds that hold the outcome in this share of rows with such gaps."""
        table = self._encode(X)
        return self._fitted.intervals(table, self._fitted.ensemble.predict(table), coverage)


def estimator_of(predictor: Predictor) -> LSAMClassifier | LSAMRegressor:
    kind = LSAMClassifier if predictor.ensemble.task.has_classes else LSAMRegressor
    return kind(**predictor.parameters)._adopt(predictor)


def _as_json(value: Any) -> Any:
    """A set, an array or a NumPy scalar, as a list or a number."""
    return list(value) if isinstance(value, Set) else np.asarray(value).tolist()
