"""How a study or a search is run. None of it changes a result."""

import argparse
import math
from dataclasses import dataclass, fields
from typing import Self

from lsam.config import CHECKPOINT_SECONDS
from lsam.errors import InputError

MAX_RESTARTS = 3  # Of one job or fit whose worker or node dies.
GPU_COUNTS = "0, a share from 0.01 to 1 or a whole number"


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """docs/operations.md explains each option. Times are in seconds."""

    address: str | None = None
    cpus_per_trial: int = 1
    gpus_per_trial: float | None = None
    time_budget: float = math.inf
    checkpoint_every: float = CHECKPOINT_SECONDS
    wait_for_nodes: float = 0.0

    def __post_init__(self) -> None:
        if not (isinstance(self.cpus_per_trial, int) and self.cpus_per_trial >= 1):
            raise InputError(
                f"cpus_per_trial must be a whole number of at least 1, not {self.cpus_per_trial!r}."
            )
        for name in ("time_budget", "checkpoint_every", "wait_for_nodes"):
            if not (isinstance(seconds := getattr(self, name), int | float) and seconds >= 0):
                raise InputError(f"{name} must be a number of seconds, not {seconds!r}.")
        if self.gpus_per_trial is not None and not is_gpu_count(self.gpus_per_trial):
            raise InputError(f"gpus_per_trial must be {GPU_COUNTS}, not {self.gpus_per_trial!r}.")

    @classmethod
    def of(cls, args: argparse.Namespace) -> Self:
        return cls(**{field.name: getattr(args, field.name) for field in fields(cls)})


def is_gpu_count(count: object) -> bool:
    return isinstance(count, int | float) and (0.01 <= count <= 1 or (count >= 0 and count % 1 == 0))
