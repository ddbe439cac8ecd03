"""What one cell means: a gap, a level, a number or a time."""

import math
import re
import unicodedata
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np

from lsam.errors import InputError

SHEET_ERRORS = ("#div/0!", "#value!", "#num!", "#ref!", "#null!", "#name?", "#spill!", "#calc!")
GAPS = frozenset({"", "na", "n/a", "nan", "null", "?", ".", "#n/a", "#na", "<na>", "\\n", *SHEET_ERRORS})
# Each of these is a level among words, and can only be a gap among numbers or dates.
PLACEHOLDERS = frozenset({"none", "nat", "n.a.", "-", "--", "\u2013", "\u2014"})
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

PLAIN_NUMBER = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity)", re.I)
ASCII_FORMS = {0x2212: "-"} | {0xFEE0 + code: chr(code) for code in range(0x21, 0x7F)}  # Full-width forms.
UNIT = re.compile(r"\s*(?:[$€£¥₹%]|\b(?:USD|EUR|GBP|CHF)\b)\s*")
GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(?:(?:,\d\d)*,\d{3}|[ '\u2019]\d{3})+(?:\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(?:[. '\u2019]\d{3})+(?:,\d*)?"),
}
TWO_READINGS = r"[1-9]\d{0,2}[.,]\d{3}"  # Its mark may be a decimal one, or separate thousands.
# As pandas, Python, spreadsheets and ISO 8601 write one.
DURATION = re.compile(
    r"(?:(?P<days>-?\d+) days?,? ?)?(?:(?P<sign>[+-])?(?P<h>\d+):(?P<m>\d\d):(?P<s>\d\d(?:\.\d+)?))?", re.I
)
ISO_DURATION = re.compile(
    r"(?P<sign>-)?P(?=T?\d+(?:\.\d+)?[DHMS])(?:(?P<days>\d+)D)?"
    r"(?:T(?:(?P<h>\d+)H)?(?:(?P<m>\d+)M)?(?:(?P<s>\d+(?:\.\d+)?)S)?)?"
)

CLOCK = r"(?:[01]?\d|2[0-3]):\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m)? ?(?:z|utc|gmt|[+-]\d\d:?(?:\d\d)?)?"
MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
VERSION = r"(?:\d\.\d\d?|\d\d\.\d)\.\d\d\b"  # 1.2.10 is no date, though 01.02.10 and 1.2.2010 are.
DAY_AND_MONTH = re.compile(rf"(?!{VERSION})(\d\d?)([/.-])(\d\d?)\2(?:\d{{4}}|\d\d)\b")
DATE = re.compile(
    rf"(?:\d{{4}}[/.-]\d\d?[/.-]\d\d?|\d{{4}}-(?:0\d|1[012])|{DAY_AND_MONTH.pattern}"
    rf"|(?:[a-z]+day,? |[a-z]{{3}}, )?(?:\d\d?(?:st|nd|rd|th|\.)?[ /-]?{MONTH},?[ /-]?(?:\d{{4}}|\d\d)"
    rf"|{MONTH} (?:\d\d?(?:st|nd|rd|th)?,? )?\d{{4}}))(?:,?[ t]{CLOCK})?|{CLOCK}",
    re.I,
)


class CellTypeError(InputError, TypeError):
    """A cell that is no single value; scikit-learn expects a TypeError for it."""


class AmbiguousDateError(ValueError):
    """A date whose day and month could be either way round."""


def text_of(cell: Any) -> str:
    """A cell as a CSV file would hold it, so that typed and text tables are read by the same rules."""
    if isinstance(cell, str):
        return cell
    if cell is None or type(cell).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return ""
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return text_of(cell.astype(f"{cell.dtype.kind}8[us]").item())
    if isinstance(cell, float | np.floating | Decimal):
        text = str(cell) if isinstance(cell, Decimal) else repr(float(cell)).removesuffix(".0")
        # Beside decimal commas, 7.151 would be read as thousands, which 7.1510 never is.
        return "" if cell != cell else text + "0" * bool(re.fullmatch(f"-?{TWO_READINGS}", text))
    if isinstance(cell, int | np.integer | np.bool_ | date | time):
        return str(cell)
    if isinstance(cell, timedelta):
        return text_of(cell.total_seconds())
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if type(cell).__name__ == "Period":
        return str(cell.start_time)
    if type(cell).__name__ in ("Interval", "UUID"):
        return str(cell)
    raise CellTypeError(
        f"A cell holds a {type(cell).__name__}, but each cell of the argument must be a string, a number "
        "or a date; drop that column."
    )


@lru_cache(maxsize=4096)
def level_key(text: str) -> str:
    """One key for all spellings of a level: `Yes` and `yes `, or `1`, `1.0` and `TRUE`."""
    key = " ".join(unicodedata.normalize("NFC", text).translate(ASCII_FORMS).split()).casefold()
    if len(key) < 40 and PLAIN_NUMBER.fullmatch(key):
        if key.lstrip("+-").isdigit():
            return str(int(key))  # Long codes would collide as floats.
        number = float(key) + 0.0
        if len(key) > 12 and abs(number) < 2**24 and float(np.float32(number)) == number:
            number = float(str(np.float32(number)))  # 0.1 stays 0.1 after a stay in float32.
        return repr(number).removesuffix(".0") if math.isfinite(number) else key
    return {"true": "1", "false": "0"}.get(key, key.removesuffix(" 00:00:00"))


@lru_cache
def gap_keys(codes: tuple[str, ...]) -> frozenset[str]:
    return GAPS.union(map(level_key, codes))


def parse_number(text: str, decimal: str) -> float | None:
    """The number, or a duration's seconds, in a cell. `decimal` matters only where either mark would do."""
    text = text.strip()
    if decimal == "." and PLAIN_NUMBER.fullmatch(text):
        return float(text)
    text = " ".join(UNIT.sub("", text.translate(ASCII_FORMS)).split())
    if text.endswith("-") or (text.startswith("(") and text.endswith(")")):  # Accountants' minus signs.
        text = "-" + text.removeprefix("(")[:-1]
    for mark in (decimal, "," if decimal == "." else "."):
        digits = re.sub(rf"[^\d{mark}+-]", "", text) if GROUPED[mark].fullmatch(text) else text
        if PLAIN_NUMBER.fullmatch(plain := digits.replace(mark, ".")):
            return float(plain)
    return _duration(text)


def _duration(text: str) -> float | None:
    """In seconds. In `-1 days +23:00:00` the days alone are negative."""
    if not (text and (parts := DURATION.fullmatch(text) or ISO_DURATION.fullmatch(text))):
        return None
    days, hours, minutes, seconds = (float(parts[name] or 0) for name in ("days", "h", "m", "s"))
    return (-1 if parts["sign"] == "-" else 1) * (86_400 * days + 3600 * hours + 60 * minutes + seconds)


def parse_time(text: str, day_first: bool | None, first_year: int) -> float | None:
    """Seconds since 1970 in a cell, if it is a date or a time of day.

    No zone means UTC, and a year of two digits lies in the century that starts with `first_year`.
    """
    text = " ".join(text.split())
    if not DATE.fullmatch(text):
        return None
    with suppress(ValueError):
        return _seconds(datetime.fromisoformat(text))
    parts = DAY_AND_MONTH.match(text)
    if (
        parts
        and day_first is None
        and int(parts[1]) != int(parts[3])
        and max(int(parts[1]), int(parts[3])) <= 12
    ):
        raise AmbiguousDateError(text)
    with suppress(ValueError, OverflowError):
        parse = _date_parser(first_year).parse
        return _seconds(parse(text, default=datetime(1970, 1, 1), dayfirst=bool(parts and day_first)))
    return None


@lru_cache
def _date_parser(first_year: int) -> Any:
    """dateutil's own would choose a year's century by the clock, and so differently as time passes."""
    from dateutil.parser import parser, parserinfo

    class FixedCentury(parserinfo):
        def convertyear(self, year: int, century_specified: bool = False) -> int:
            return year if century_specified or year >= 100 else first_year + (year - first_year) % 100

    return parser(FixedCentury())


def _seconds(moment: datetime) -> float:
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH).total_seconds()
