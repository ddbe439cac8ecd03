"""How the cells of a user's table are spelled, and the limits on what they hold."""

from dataclasses import dataclass

from lsam.errors import InputError
from lsam.files.options import FileOptions

MAX_LEVELS = 200_000
MAX_CLASSES = 2_000


@dataclass(frozen=True, kw_only=True)
class ReadOptions(FileOptions):
    missing: tuple[str, ...] = ()  # Codes for a gap, beside the usual ones.
    decimal: str | None = None  # Settles cells such as 1,234.
    day_first: bool | None = None  # Settles cells such as 01/02/2024.
    first_year: int = 1940  # Of the century in which a year of two digits lies.
    keep_extremes: bool = False  # Whether to train even on outcomes that look like errors.

    def __post_init__(self) -> None:
        super().__post_init__()
        codes = [self.missing] if isinstance(self.missing, str) else self.missing
        object.__setattr__(self, "missing", tuple(map(str, codes)))
        if self.decimal not in (None, ".", ","):
            raise InputError(f"`read_options['decimal']` must be '.' or ',', not {self.decimal!r}.")


DEFAULT_OPTIONS = ReadOptions()
