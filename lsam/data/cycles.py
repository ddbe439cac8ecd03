"""The cycles of the calendar, which a time's distance from other times does not show."""

import numpy as np

DAY = 86_400
PERIODS = {"time of day": DAY, "day of week": 7 * DAY, "day of month": 31 * DAY, "day of year": 365 * DAY}


def find_cycles(seconds: np.ndarray) -> tuple[str, ...]:
    """The cycles that these times go round, and in which they differ."""
    span = np.ptp(seconds)
    return tuple(
        name
        for name, period in PERIODS.items()
        if span > max(0.9 * period, DAY) and np.ptp(phases(name, seconds)) > 1e-6
    )


def phases(cycle: str, seconds: np.ndarray) -> np.ndarray:
    """Where each time lies in the cycle, in UTC, on the scale of an encoded number. NaN stays NaN."""
    days = np.floor(seconds / DAY)
    if cycle == "time of day":
        elapsed = seconds / DAY - days
    elif cycle == "day of week":
        elapsed = _remainder(days + 3, 7)  # From Monday: 1970 began on a Thursday.
    else:  # In plain arithmetic, which ONNX has too. A year that starts in March ends with its leap day.
        in_era = _remainder(days + 719_468, 146_097)
        leap_days = np.floor(in_era / 1460) - np.floor(in_era / 36_524) + np.floor(in_era / 146_096)
        years = np.floor((in_era - leap_days) / 365)
        from_march = in_era - 365 * years - np.floor(years / 4) + np.floor(years / 100)
        in_month = from_march - np.floor((153 * np.floor((5 * from_march + 2) / 153) + 2) / 5)
        elapsed = in_month if cycle == "day of month" else _remainder(from_march + 59, 365)
    return 12**0.5 * (DAY * elapsed / PERIODS[cycle] - 0.5)  # A deviation of 1.


def _remainder(days: np.ndarray, period: int) -> np.ndarray:
    return days - period * np.floor(days / period)
