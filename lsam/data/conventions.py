"""One decimal mark, and one order of day and month, for each column of a table.

Most cells can be read in one way only, and so show their convention: `7.15`, `25/03/2022`. The others, such
as `7.151` and `02/11/2022`, are in doubt, and follow the convention. No cell in doubt is ever read against
what another cell shows: that is an error, in whichever batches the two stand.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from lsam.data.options import DEFAULT_OPTIONS, ReadOptions
from lsam.errors import InputError
from lsam.files.cells import TWO_READINGS
from lsam.files.frames import Cells, holds_byte, is_text

logger = logging.getLogger(__name__)

HEAD_ROWS = 500
UNITS = r"(?:[^\w.,]|USD|EUR|GBP|CHF)*"
LATE, EARLY, YEAR = r"(?:1[3-9]|2\d|3[01])", r"(?:0?[1-9]|1[012])", r"(?:\d{4}|\d\d)\b"


@dataclass(frozen=True)
class Rule:
    option: str  # The field of `ReadOptions` and of `Column` that holds the convention.
    proofs: dict[Any, str]  # For each convention, a pattern of the cells that only it can read.
    doubt: str
    meanings: dict[Any, str]


def _only_with(mark: str, other: str) -> str:
    return (
        rf"^{UNITS}(?:\d*[{mark}](?:\d\d?|\d{{4,}})|(?:0|\d{{4,}}|\d+ \d{{3}})[{mark}]\d+"
        rf"|\d+(?:[{other}]\d{{3}})+[{mark}]\d+|\d+(?:[{other}]\d{{3}}){{2,}}){UNITS}$"
    )


def _date(first: str, second: str) -> str:
    return rf"\s*{first}[/.-]{second}[/.-]{YEAR}"


DECIMAL = Rule(
    "decimal",
    {".": _only_with(".", ","), ",": _only_with(",", ".")},
    rf"^{UNITS}{TWO_READINGS}{UNITS}$",
    {".": "a decimal point", ",": "a decimal comma"},
)
DAY_FIRST = Rule(
    "day_first",
    {True: "^" + _date(LATE, EARLY), False: "^" + _date(EARLY, LATE)},
    # Every pair of numbers up to 12 but the equal ones, which read alike either way.
    "^(?:{})".format(
        "|".join(
            _date(f"0?{day}", "0?(?:{})".format("|".join(str(n) for n in range(1, 13) if n != day)))
            for day in range(1, 13)
        )
    ),
    {True: "the day first", False: "the month first"},
)
RULES = {"number": DECIMAL, "time": DAY_FIRST}  # By the kind of column.


class Cell(NamedTuple):
    column: str
    text: str

    def __str__(self) -> str:
        return f"{self.text.strip()[:40]!r} in column {self.column!r}"


class Conventions:
    """What one table's cells have shown so far. `stated` holds the options that were given for this table."""

    def __init__(self, stated: ReadOptions = DEFAULT_OPTIONS) -> None:
        self.stated = stated
        self._shown: dict[tuple[str, str], dict[Any, Cell]] = defaultdict(dict)  # By option and column.
        self._doubts: dict[tuple[str, str], tuple[Cell, Any]] = {}  # The first, and how it was read.

    def settle(
        self, rule: Rule, names: Sequence[str], columns: Sequence[Cells], trained: Sequence[Any]
    ) -> list[Any]:
        """The convention of each column of a batch: as stated, as in training, or as shown. Else None."""
        if (stated := getattr(self.stated, rule.option)) is not None:
            return [stated] * len(names)
        texts = [_texts(rule, cells, usual) for cells, usual in zip(columns, trained, strict=True)]
        shown = [self._look(rule, name, cells) for name, cells in zip(names, texts, strict=True)]
        # A column that shows nothing takes the decimal mark of the others, if they agree.
        around = {mark: cell for marks in shown for mark, cell in marks.items()} if rule is DECIMAL else {}
        changed = {
            convention: cell
            for in_column, usual in zip(shown, trained, strict=True)
            for convention, cell in in_column.items()
            if usual not in (None, convention)
        }
        settled = []
        for name, cells, usual, in_column in zip(names, texts, trained, shown, strict=True):
            evidence = in_column or (around if usual is None else changed)
            convention = next(iter(evidence)) if usual is None and len(evidence) == 1 else usual
            if len(cells):
                self._check(rule, name, cells, convention, evidence, usual is not None)
            settled.append(convention)
        return settled

    def note_thousands(self) -> None:
        """Say where a comma was taken to separate thousands, for lack of any sign either way."""
        if not any(shown for (option, _), shown in self._shown.items() if option == DECIMAL.option):
            for (option, _), (doubt, _) in self._doubts.items():
                if option == DECIMAL.option and "," in doubt.text:
                    logger.warning(f"Read {doubt} as thousands; `read_options['decimal']` changes that.")

    def is_mixed(self, rule: Rule, name: str, cells: Cells, convention: Any) -> bool:
        """Whether any of the cells shows another convention than this one."""
        return bool(set(self._look(rule, name, _texts(rule, cells, convention))) - {convention})

    def _look(self, rule: Rule, name: str, cells: Cells) -> dict[Any, Cell]:
        shown = self._shown[rule.option, name]
        for convention, pattern in rule.proofs.items() if len(cells) else ():
            if convention not in shown and (text := _first(cells, pattern)):
                shown[convention] = Cell(name, text)
        return shown

    def _check(
        self,
        rule: Rule,
        name: str,
        cells: Cells,
        convention: Any,
        evidence: dict[Any, Cell],
        is_trained: bool,
    ) -> None:
        if (key := (rule.option, name)) not in self._doubts and (text := _first(cells, rule.doubt)):
            self._doubts[key] = (
                Cell(name, text),
                "." if convention is None and rule is DECIMAL else convention,
            )
        doubt, used = self._doubts.get(key, (None, None))
        if doubt and (against := [other for other in evidence if other != used]):
            others = [f"{cell} has {rule.meanings[other]}" for other, cell in evidence.items()]
            if is_trained:
                others = [f"{evidence[against[0]]} has {rule.meanings[against[0]]}"]
                others.append(f"training had {rule.meanings[used]}")
            raise InputError(
                f"{doubt} is ambiguous: {', and '.join(others)}. Say which holds with "
                f"`read_options['{rule.option}']`."
            )


def marks_shown(cells: pa.Array) -> list[str]:
    """The decimal marks that some cell of a column can only be read with."""
    return [mark for mark, pattern in DECIMAL.proofs.items() if is_text(cells) and _first(cells, pattern)]


def is_in_doubt(cells: pa.Array) -> bool:
    """Whether some cell is another number with the other decimal mark."""
    return is_text(cells) and bool(_first(cells, DECIMAL.doubt))


def _texts(rule: Rule, cells: Cells, trained: Any) -> Cells:
    """The text cells that may show a convention or be in doubt."""
    if not isinstance(cells, pa.Array):
        return [cell for cell in cells if isinstance(cell, str)]
    if not is_text(cells):
        return []
    if rule is DECIMAL and trained != "," and not holds_byte(cells, ","):
        # With no comma, only a cell such as 1.234.567 could speak against the point, so a few will do.
        several = cells.filter(pc.greater(pc.count_substring(cells, "."), 1))
        return pa.concat_arrays([cells.drop_null()[:HEAD_ROWS], several[:HEAD_ROWS]])
    return cells


def _first(cells: Cells, pattern: str) -> str | None:
    if not isinstance(cells, pa.Array):
        return next(filter(re.compile(pattern).search, cells), None)
    found = cells.filter(pc.match_substring_regex(cells, pattern))
    return found[0].as_py() if len(found) else None
