"""The fixed functions of a value from which the default network builds each feature's embedding.

Every feature has `N_SLOTS` of them. A number has its softly clipped value, and ramps between its
quantiles. A category has one for each of its most frequent levels. Which is which is data, so all
tables of about one width and all settings share a compiled program.
"""

from typing import Any

import numpy as np
from jaxtyping import Float

from lsam.model.scope import Scope
from lsam.table import Table

N_SLOTS = 16
N_RAMPS = N_SLOTS - 1
CLIP = 3.0
LEVEL_HEIGHT = 1.5
STEP_HEIGHT, STEP_SLOPE = 2.5, 1e6
STEP_SLOTS = (8, 5, 11, 3)  # The ramps that steps replace, in a feature that has no slot free.
SLOT_FIELDS = ("low", "slope", "ramp", "line", "level", "offset")

Basis = dict[str, np.ndarray]


def fit_basis(table: Table, n_padded: int, ramp_height: float, ramp_overlap: int) -> Basis:
    """Coefficients, each feature x slot, under which every function has mean zero on `table`."""
    basis = {name: np.zeros((n_padded, N_SLOTS), np.float32) for name in SLOT_FIELDS}
    columns, observed = np.ascontiguousarray(table.values.T), np.ascontiguousarray(table.observed.T)
    for index, n_levels in enumerate(table.n_levels):
        present = np.sort(columns[index][observed[index]])
        slots = {name: array[index] for name, array in basis.items()}
        if len(present) and n_levels:
            slots["level"][:n_levels] = LEVEL_HEIGHT
            shares = np.bincount(present.astype(int), minlength=N_SLOTS)[:N_SLOTS] / len(present)
            slots["offset"][:] = -LEVEL_HEIGHT * shares
        elif len(present) and present[0] < present[-1]:
            _fit_number(present, ramp_height, ramp_overlap, slots)
            evenly = present[:: max(len(present) // 512, 1)]
            alone = {name: array[None] for name, array in slots.items()}
            slots["offset"][:] = -expand(Scope({}), alone, evenly[None]).common[0].mean(axis=-1)
    return basis


def cap_counts(counts: np.ndarray, n_bins: int) -> np.ndarray:
    """The counts of distinct values, lowered until none fills much more than one of `n_bins` even bins."""
    for _ in range(4):
        counts = np.minimum(counts, -(-counts.sum() // n_bins))
    return counts


def _fit_number(ordered: np.ndarray, height: float, overlap: int, slots: Basis) -> None:
    even = np.linspace(0, 1, N_RAMPS + 1)
    # Thresholds that decide an outcome often lie in the tails, so the edges crowd there.
    quantiles = (even + (1 - np.cos(np.pi * even)) / 2) / 2
    # A value that fills the column, as zero often does, would otherwise take most of the edges.
    distinct, counts = np.unique(ordered, return_counts=True)
    capped = np.repeat(distinct, cap_counts(counts, N_RAMPS))
    edges = np.unique(capped[np.rint(quantiles * (len(capped) - 1)).astype(int)])
    bins = np.arange(len(edges) - 1)
    low = edges[np.maximum(bins - overlap, 0)]
    high = edges[np.minimum(bins + 1 + overlap, len(bins))]
    ramps = 1 + bins
    slots["low"][ramps], slots["slope"][ramps] = low, 1 / np.maximum(high - low, 1e-30)
    slots["ramp"][ramps] = height
    slots["line"][0] = 1


def with_steps(basis: Basis, table: Table, cuts: dict[int, list[float]]) -> Basis:
    """A copy with a sharp step, of mean zero on `table`, at each feature's first few cut points."""
    basis = basis | {name: basis[name].copy() for name in SLOT_FIELDS}
    for index, points in cuts.items():
        present, free = (
            table.values[table.observed[:, index], index],
            np.flatnonzero(basis["ramp"][index] == 0),
        )
        for slot, point in zip(
            dict.fromkeys([*free[1:], *STEP_SLOTS]), points[: len(STEP_SLOTS)], strict=False
        ):
            offset = -STEP_HEIGHT * np.count_nonzero(present > point) / max(len(present), 1)
            for name, value in {
                "low": point,
                "slope": STEP_SLOPE,
                "ramp": STEP_HEIGHT,
                "offset": offset,
            }.items():
                basis[name][index, slot] = value
    return basis


def expand(nn: Scope, basis: dict, values: Float[Any, "feature row"]) -> Any:
    """The functions, as feature x slot x row. Rows come last, where they fill a CPU's vector lanes."""
    low, slope, ramp, offset = (basis[name][..., None] for name in ("low", "slope", "ramp", "offset"))
    functions = nn.ops.ramps(values[:, None], low, slope, ramp, offset)
    functions = nn.ops.add_term(
        functions, basis["line"], lambda x, _: x / nn.xp.sqrt(1 + (x / CLIP) ** 2), values
    )
    return nn.ops.add_term(functions, basis["level"], lambda x, slot: x == slot, values)
