"""How a user's file is laid out, and the limits on its size."""

import codecs
from dataclasses import dataclass

from lsam.errors import InputError

MAX_COLUMNS = 20_000
MAX_CELL_CHARACTERS = 1_000_000
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """How to read a file. An option that is None is inferred from the file's contents."""

    encoding: str | None = None
    separator: str | None = None
    header: bool = True
    sheet: str | None = None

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
