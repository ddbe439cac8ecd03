"""How a user's table is spelled, and how its columns are found by name."""

import codecs
import difflib
from collections import Counter
from collections.abc import Sequence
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


def name_key(name: str) -> str:
    return "".join(name.split()).casefold()


def listing(names: Sequence[object], limit: int = 8) -> str:
    """Names for a one-line message."""
    shown = ", ".join(repr(str(name)[:60]) for name in names[:limit])
    return shown + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def match_columns(names: Sequence[str], wanted: Sequence[str]) -> list[int | None]:
    """Where each wanted name is: as spelled, or else apart from case and spaces."""
    exact = {name: position for position, name in enumerate(names)}
    if all(name in exact for name in wanted):
        return [exact[name] for name in wanted]
    claimed = set(wanted)
    loose = {name_key(name): position for name, position in exact.items() if name not in claimed}
    return [exact.get(name, loose.get(name_key(name))) for name in wanted]


def find_column(names: Sequence[str], wanted: str) -> str:
    """The name in `names` that the user means by `wanted`."""
    if wanted in names:
        return wanted
    found = [name for name in names if name_key(name) == name_key(wanted)]
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(f"{wanted!r} could mean any of the columns {listing(found)}; spell it exactly.")
    close = difflib.get_close_matches(wanted, names, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else "If the file has no header, pass --no-header."
    raise InputError(f"There is no column {wanted!r} among {listing(names)}. {hint}")


def check_names(names: Sequence[str], where: str) -> None:
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{where} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}, so drop some.")
    if len(set(names)) < len(names):
        name = Counter(names).most_common(1)[0][0]
        first, second, *_ = (position for position, other in enumerate(names, 1) if other == name)
        raise InputError(
            f"{where} has the duplicate name {name!r} in columns {first} and {second}; rename one."
        )
