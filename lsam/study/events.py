"""What a job tells the driver: any number of `Rung`s, and then one of the other events."""

from dataclasses import dataclass, field

from lsam.study.records import Record

FAILURE_FIELDS = ("error", "traceback", "node")


@dataclass(frozen=True)
class Event:
    cost: Record = field(default_factory=dict, kw_only=True)  # Seconds so far, resumed steps and the device.
    checkpoints: tuple[str, ...] = field(default=(), kw_only=True)  # To delete once the result is stored.


@dataclass(frozen=True)
class Rung(Event):
    """A trial has reached a share of its budget at which it may be stopped."""

    number: int  # From 1.
    loss: float
    curve: list[tuple[int, float]]


@dataclass(frozen=True)
class Finished(Event):
    record: Record | None = None  # For the driver to store.


@dataclass(frozen=True)
class Failed(Event):
    error: str  # One line.
    traceback: str = ""
    node: str = ""

    @property
    def failure(self) -> Record:
        return {name: getattr(self, name) for name in FAILURE_FIELDS}


class Paused(Event):
    """The time budget is used up, and the job's work so far is in a checkpoint."""


@dataclass(frozen=True)
class Halted(Event):
    """Storage has failed. That is no fault of the job, and stops the study."""

    error: str
