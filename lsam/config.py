"""The base of every config: a frozen dataclass of settings, which checks itself."""

import math
import operator
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from lsam.errors import InputError

REVISION = 1  # Raise this when a setting comes to train another model: studies then compute it again.
CHECKPOINT_SECONDS = 60.0
GAP_RATE = COLUMN_SHARE = 0.4  # Of added gaps, as in appendix A of the paper.
MAX_MEMBERS, MAX_FOLDS, MAX_REPEATS = 100, 1_000, 1_000
MAX_CELLS, MAX_TRIALS = 100_000, 1_000_000  # In a whole study.
MODEL_FILE = "model.json"  # Describes a saved model, and vouches for its parameters.
LIMITS: dict[str, tuple[str, Callable[[Any, Any], bool]]] = {
    "choices": ("one of", lambda value, choices: value in choices),
    "above": ("above", operator.gt),
    "least": ("at least", operator.ge),
    "most": ("at most", operator.le),
    "below": ("below", operator.lt),
}
FINITE = {"above": -math.inf, "least": 0, "below": math.inf}

Choices = dict[str, Any]  # One setting of a method, flat, as JSON holds it.
# By name, a list to choose from, or a range: low, high and perhaps log. Whole bounds give whole numbers.
Space = dict[str, list[Any] | dict[str, Any]]


def log_range(low: float, high: float) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True}


def limited(default: Any, **limits: Any) -> Any:
    """A setting with `choices`, or with any of the bounds `above`, `least`, `most` and `below`."""
    return field(default=default, metadata=limits)


def fixed(default: Any) -> Any:
    """A field that is no setting: users cannot change it, and it is no part of a record's key."""
    return field(default=default, metadata={"fixed": True})


@dataclass(frozen=True, kw_only=True)
class Config:
    """Each setting has the type of its default. A number is finite, and at least 0 unless it is `limited`."""

    def __post_init__(self) -> None:
        for setting in _settings(self):
            name, value, kind = setting.name, getattr(self, setting.name), type(setting.default)
            if type(value) not in ((int, float) if kind is float else (kind,)):
                raise InputError(f"The setting {name} must be of type {kind.__name__}, not {value!r}.")
            limits = dict(setting.metadata)
            for word, limit in (limits if kind is str else FINITE | limits).items():
                phrase, holds = LIMITS[word]
                if not holds(value, limit):
                    raise InputError(f"{name} must be {phrase} {limit}, not {value!r}.")

    def flat(self) -> Choices:
        return {setting.name: getattr(self, setting.name) for setting in _settings(self)}


def check_known(changes: Mapping[str, Any], known: Collection[str], owner: str) -> None:
    if unknown := sorted(set(changes) - set(known)):
        raise InputError(f"Unknown setting {unknown[0]!r} for {owner}; choose from {', '.join(known)}.")


def key_fields(config: Any, always: Collection[str]) -> Choices:
    """The fields of a dataclass that name a record: those in `always`, and others not at their default.

    So a new option renames no stored record, provided that its default does what was done without it.
    """
    values = ((setting, getattr(config, setting.name)) for setting in _settings(config))
    return {s.name: value for s, value in values if s.name in always or value != s.default}


def _settings(config: Any) -> list[Any]:
    return [setting for setting in fields(config) if "fixed" not in setting.metadata]
