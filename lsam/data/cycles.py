"""The cycles of the calendar, which a time's distance from other times does not show."""

import numpy as np

DAY = 86_400
PERIODS = {"time of day": DAY, "day of week": 7 * DAY, "day of month": 31 * DAY, "day of year": 365 * DAY}
MAX_SECONDS = 1e12  # About 30,000 years, within which NumPy's calendar is sound.


def find_cycles(seconds: np.ndarray) -> tuple[str, ...]:
    """The cycles that these times go round, and in which they differ."""
    span = np.ptp(seconds)
    return tuple(
        name
        for name, period in PERIODS.items()
        if span > max(0.9 * period, DAY) and np.ptp(phases(name, seconds))
    )


def phases(cycle: str, seconds: np.ndarray) -> np.ndarray:
    """Where each time lies in the cycle, in UTC, on the scale of an encoded number. NaN stays NaN."""
    is_gap = np.isnan(seconds)
    days, rest = np.divmod(np.where(is_gap, 0, seconds).clip(-MAX_SECONDS, MAX_SECONDS), DAY)
    if cycle == "time of day":
        elapsed = rest
    elif cycle == "day of week":
        elapsed = DAY * ((days + 3) % 7)  # From Monday: 1970 began on a Thursday.
    else:
        dates = days.astype(np.int64).astype("M8[D]")
        elapsed = DAY * (dates - dates.astype("M8[M]" if cycle == "day of month" else "M8[Y]")).astype(float)
    return np.where(is_gap, np.nan, 12**0.5 * (elapsed / PERIODS[cycle] - 0.5))  # A deviation of 1.
