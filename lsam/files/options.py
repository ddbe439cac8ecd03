"""How a user's file is laid out, and the limits on its size."""

import codecs
from dataclasses import dataclass

from lsam.errors import InputError

MAX_COLUMNS = 20_000
MAX_CELL_CHARACTERS = 1_000_000
MAX_LINE_CHARACTERS = 4_000_000
MAX_WORKBOOK_BYTES = 250_000_000  # Unpacked.
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """How to read a file. An option that is None is inferred from the file's contents."""

    encoding: str | None = None
    separator: str | None = None
    header: bool = True
    sheet: str | None = None
    as_shown: bool = True  # A workbook's 60% is 60 and its 00007 keeps the zeros, as in a CSV export of it.

    def __post_init__(self) -> None:
        mark = SEPARATOR_NAMES.get(self.separator or "", self.separator)
        object.__setattr__(self, "separator", mark)
        if mark is not None and (len(mark.encode()) != 1 or mark in '"\r\n'):
            raise InputError(
                f"`read_options['separator']` must be one character, 'tab' or 'space', not {mark!r}."
            )
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"`read_options['encoding']` {self.encoding} is unknown; try utf-8.") from None


BY_CONTENTS = FileOptions()
