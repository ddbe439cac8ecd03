"""The columns that `lsam predict` writes for a batch of rows."""

import argparse
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from lsam.cli.options import given_costs, given_panels
from lsam.errors import InputError
from lsam.estimator.acquisition import list_purchases, purchase_gains
from lsam.estimator.labelled import positive_class
from lsam.estimator.predictor import Predictor
from lsam.estimator.reasons import find_reasons
from lsam.table import Table

Named = Iterator[tuple[str, pa.Array | np.ndarray]]


class PredictedColumns:
    def __init__(self, predictor: Predictor, args: argparse.Namespace) -> None:
        self.predictor, self.args = predictor, args
        self.classes = list(map(str, predictor.schema.classes))
        self.positive = positive_class(predictor, args.positive)
        self.purchases = list_purchases(predictor.schema, given_costs(args), given_panels(args))
        if args.threshold and self.positive is None:
            raise InputError("--threshold needs a classifier, and with more than two classes --positive.")

    def are_ours(self, names: Sequence[str]) -> bool:
        """Whether these are the columns of this model's predictions, with any options."""
        always = ["prediction", *(f"probability_{label}" for label in self.classes)]
        bounds = [f"in_set_{label}" for label in self.classes] or ["lower", "upper"]
        rest = [name for name in names if not re.fullmatch(r"reason_\d+(_effect)?|next_\d+(_gain)?", name)]
        return rest in (always, always + bounds)

    def __call__(self, features: pa.Table, table: Table) -> Named:
        predictions = self.predictor.ensemble.predict(table)
        yield from self._classes(table, predictions) if self.classes else self._numbers(table, predictions)
        if self.args.reasons:
            yield from self._reasons(table)
        if self.args.next:
            known = self.predictor.schema.known(features, table)
            gains = purchase_gains(self.predictor, table, predictions, known, self.purchases)
            names = pa.array([purchase.name for purchase in self.purchases])
            for rank, (places, gain) in enumerate(
                _largest(np.where(gains > 0, gains, np.nan), gains, self.args.next), 1
            ):
                yield from ((f"next_{rank}", names.take(places)), (f"next_{rank}_gain", gain))

    def _classes(self, table: Table, probabilities: np.ndarray) -> Named:
        merits = probabilities.copy()
        if self.args.threshold:
            is_flagged = merits[:, self.positive] >= self.args.threshold
            merits[:, self.positive] = np.where(is_flagged, 2, -1)
        yield "prediction", pa.array(self.classes).take(merits.argmax(axis=1))
        # The networks compute in float32, so further digits would be noise.
        by_class = np.ascontiguousarray(probabilities.T, np.float32)
        yield from zip((f"probability_{label}" for label in self.classes), by_class, strict=True)
        if self.args.coverage:
            sets = self.predictor.sets(table, probabilities, self.args.coverage)
            yield from zip((f"in_set_{label}" for label in self.classes), sets.T, strict=True)

    def _numbers(self, table: Table, predictions: np.ndarray) -> Named:
        yield "prediction", predictions
        if self.args.coverage:
            bounds = self.predictor.intervals(table, predictions, self.args.coverage)
            yield from zip(("lower", "upper"), bounds.T, strict=True)

    def _reasons(self, table: Table) -> Named:
        reasons, features = find_reasons(self.predictor, table, self.positive), self.predictor.schema.features
        observed = table.observed[:, : len(features)]
        effects = np.hstack([reasons.values, reasons.measured * observed, reasons.measured * ~observed])
        names = pa.array(
            [name + kind for kind in ("", " (measured)", " (not measured)") for name in features]
        )
        sizes = np.where(effects == 0, np.nan, np.abs(effects))
        for rank, (places, effect) in enumerate(_largest(sizes, effects, self.args.reasons), 1):
            yield from ((f"reason_{rank}", names.take(places)), (f"reason_{rank}_effect", effect))


def _largest(sizes: np.ndarray, figures: np.ndarray, count: int) -> Iterator[tuple[pa.Array, pa.Array]]:
    """For each rank, where each row's size of that rank is, and its figure. Null where only NaN is left."""
    rows = np.arange(len(sizes))
    for places in np.argsort(-sizes, axis=1, kind="stable").T[:count]:
        is_spent = np.isnan(sizes[rows, places])
        yield (
            pa.array(places, mask=is_spent),
            pa.array(figures[rows, places].astype(np.float32), mask=is_spent),
        )
