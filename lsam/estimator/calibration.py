"""Calibration that follows a row's pattern: blends fitted under several patterns, and interpolated."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import add
from typing import Any

import numpy as np

from lsam.estimator.blend import Blend
from lsam.table import Table
from lsam.tasks import Task

GAP_RATES = (0.0, 0.5, 0.85)  # A blend is fitted for validation rows that lose each share of their cells.


@dataclass(frozen=True, eq=False)
class Calibration:
    """A blend for each share of missing cells. Where `evidence` is given, as many again follow.

    Those are for a model that is blind to whether any feature was measured. One that is blind for some
    features gets them in proportion to those features' share of the evidence.
    """

    missing_shares: Sequence[float]  # Rising.
    blends: Sequence[Blend]
    evidence: Sequence[float] = ()  # Each feature's share of what training's gaps told of the outcome.

    def predict(
        self, task: Task, outputs: Sequence[np.ndarray], missing: np.ndarray, blind: np.ndarray
    ) -> Any:
        """`missing` is each row's share of missing cells, and `blind` a mask of row x feature."""
        weights = [np.interp(missing, self.missing_shares, one) for one in np.eye(len(self.missing_shares))]
        share = self.blindness(blind)
        # There are no blends for a blind model where there is no evidence, and then no weight on them.
        weighted = zip(product((1 - share, share), weights), self.blends, strict=False)
        used = [
            (weight * part, blend) for (part, weight), blend in weighted if np.any(part) and np.any(weight)
        ]
        return reduce(add, (blend.predict(task, outputs).T * weight for weight, blend in used)).T

    def blindness(self, blind: np.ndarray) -> Any:
        """For each row of a mask of row x feature, the share of the gaps' evidence that goes unread."""
        return np.minimum(blind @ np.array(self.evidence), 1) if self.evidence else 0.0


def missing_shares(table: Table, gap_rates: Sequence[float]) -> list[float]:
    """Where each rate's blend applies. The first serves all but the emptiest tenth of training's rows."""
    missing = table.typical.missing_shares(1)
    shares = [float(1 - (1 - missing.mean()) * (1 - rate)) for rate in gap_rates]
    return [float(min(np.quantile(missing, 0.9), np.mean(shares[:2]))), *shares[1:]]
