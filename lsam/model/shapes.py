"""Rounding shapes up, so that tables of about one size share a compiled program."""

import numpy as np


def round_up(size: int, unit: int) -> int:
    """The next multiple of `unit`, or of a larger power of two that wastes under a quarter."""
    unit = max(unit, 1 << max(size.bit_length() - 3, 0))
    return -(-size // unit) * unit


def pad(array: np.ndarray, size: int, axis: int = -1) -> np.ndarray:
    """Extend an axis to `size` with zeros."""
    shape = list(array.shape)
    shape[axis] = size
    padded = np.zeros(shape, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded
