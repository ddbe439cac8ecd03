"""The fixed functions of a value from which the default network builds each feature's embedding.

Every feature has `N_SLOTS` of them. A number has its softly clipped value, three waves of its
quantile, and ramps between quantiles. A category has one for each of its most frequent levels. Which
is which is data, so all tables of about one width and all settings share a compiled program.
"""

from types import ModuleType

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from lsam.config import Setting
from lsam.table import Table

N_SLOTS = 16
N_SMOOTH = 4  # The value and the waves come first; the ramps take the other slots.
CLIP = 3.0
LEVEL_HEIGHT = 1.5
SLOT_FIELDS = ("low", "slope", "mass", "ramp", "line", "wave1", "wave2", "wave3", "level", "offset")

Basis = dict[str, np.ndarray]


def fit_basis(table: Table, setting: Setting, n_padded: int) -> Basis:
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
            _fit_number(present, setting, slots)
            evenly = present[:: max(len(present) // 512, 1)]
            own = {name: array[None] for name, array in slots.items()}
            slots["offset"][:] = -expand(own, evenly[None], np)[0].mean(axis=-1)
    return basis


def _fit_number(ordered: np.ndarray, setting: Setting, slots: Basis) -> None:
    even = np.linspace(0, 1, N_SLOTS - N_SMOOTH + 1)
    # Thresholds that decide an outcome often lie in the tails, so the edges crowd there.
    quantiles = (even + (1 - np.cos(np.pi * even)) / 2) / 2
    # A value that fills the column, as zero often does, would otherwise take most of the edges.
    distinct, counts = np.unique(ordered, return_counts=True)
    for _ in range(4):
        counts = np.minimum(counts, -(-counts.sum() // (N_SLOTS - N_SMOOTH)))
    capped = np.repeat(distinct, counts)
    edges = np.unique(capped[np.rint(quantiles * (len(capped) - 1)).astype(int)])
    ranks = (np.searchsorted(ordered, edges, "left") + np.searchsorted(ordered, edges, "right")) / 2
    bins = np.arange(len(edges) - 1)
    low = edges[np.maximum(bins - setting.bin_overlap, 0)]
    high = edges[np.minimum(bins + 1 + setting.bin_overlap, len(bins))]
    ramps = N_SMOOTH + bins
    slots["low"][ramps], slots["slope"][ramps] = low, 1 / np.maximum(high - low, 1e-30)
    slots["mass"][ramps] = np.diff(ranks) / (ranks[-1] - ranks[0])
    slots["ramp"][ramps] = setting.sharp
    slots["line"][0] = 1
    # Chebyshev polynomials: with w = cos(t), 2w^2 - 1 = cos(2t) and 4w^3 - 3w = cos(3t).
    slots["wave1"][[1, 3]] = setting.smooth, -3 * setting.smooth
    slots["wave2"][2] = 2 * setting.smooth
    slots["wave3"][3] = 4 * setting.smooth


def expand(
    basis: dict, values: Float[Array | np.ndarray, "feature row"], xp: ModuleType = jnp
) -> Float[Array, "feature slot row"]:
    """Rows come last, where they fill a CPU's vector lanes. `xp` is NumPy or `jax.numpy`."""
    at = {name: basis[name][:, :, None] for name in SLOT_FIELDS}
    x = values[:, None, :]
    ramps = xp.clip((x - at["low"]) * at["slope"], 0, 1)
    side = 1 - 2 * (ramps * at["mass"]).sum(axis=1, keepdims=True)
    wave = side * (3 - side * side) / 2  # Close to the cosine of pi times the quantile, and far cheaper.
    line = x / xp.sqrt(1 + (x / CLIP) ** 2)
    is_level = x == xp.arange(N_SLOTS, dtype=x.dtype)[:, None]
    waves = wave * (at["wave1"] + wave * (at["wave2"] + wave * at["wave3"]))
    return at["offset"] + at["line"] * line + waves + at["ramp"] * ramps + at["level"] * is_level
