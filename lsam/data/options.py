"""How a user's table is spelled, and the limits on its size."""

import codecs
from dataclasses import dataclass

from lsam.errors import InputError

MAX_COLUMNS = 20_000
MAX_LEVELS = 200_000
MAX_CLASSES = 2_000
MAX_CELL_CHARACTERS = 1_000_000
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What a file cannot always say about itself. None means: go by the contents."""

    encoding: str | None = None
    separator: str | None = None
    header: bool = True
    missing: tuple[str, ...] = ()  # Codes for a gap, beside the usual ones.
    sheet: str | None = None
    decimal: str | None = None  # Settles cells such as 1,234.
    day_first: bool | None = None  # Settles cells such as 01/02/2024.

    def __post_init__(self) -> None:
        codes = [self.missing] if isinstance(self.missing, str) else self.missing
        object.__setattr__(self, "missing", tuple(map(str, codes)))
        object.__setattr__(self, "separator", SEPARATOR_NAMES.get(self.separator or "", self.separator))
        if self.separator is not None and (len(self.separator.encode()) != 1 or self.separator in '"\r\n'):
            raise InputError(f"--separator must be one character, 'tab' or 'space', not {self.separator!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"--encoding {self.encoding} is unknown; try utf-8 or cp1252.") from None


DEFAULT_OPTIONS = ReadOptions()
