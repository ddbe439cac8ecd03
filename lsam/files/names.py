"""How columns are found by name."""

import difflib
import re
from collections import Counter
from collections.abc import Sequence

from lsam.errors import InputError
from lsam.files.options import MAX_COLUMNS

NO_HEADER = " If the file has no header, pass `read_options['header']=False`."


def name_key(name: str) -> str:
    return "".join(name.split()).casefold()


def listing(names: Sequence[object], limit: int = 8) -> str:
    """Names for a one-line message."""
    shown = ", ".join(repr(str(name)[:60]) for name in names[:limit])
    return shown + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def is_nearly(name: str, other: str) -> bool:
    """Whether one name looks like a misspelling of the other, or like it with words added, such as a unit."""
    spaced = (re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold() for text in (name, other))
    short, long = sorted((re.findall(r"[^\W_]+", text) for text in spaced), key=len)
    if not short or short in (long[: len(short)], long[-len(short) :]):
        return bool(short)
    one, two = "".join(short), "".join(long)
    if one[0] != two[0] or re.findall(r"\d+", one) != re.findall(
        r"\d+", two
    ):  # Height and weight; x1 and x2.
        return False
    return sorted(one) == sorted(two) or difflib.SequenceMatcher(None, one, two).ratio() >= 0.8


def match_columns(names: Sequence[str], wanted: Sequence[str]) -> list[int | None]:
    """Where each wanted name is: as spelled, or else apart from case and spaces."""
    exact = {name: position for position, name in enumerate(names)}
    if all(name in exact for name in wanted):
        return [exact[name] for name in wanted]
    claimed = set(wanted)
    loose = {name_key(name): position for name, position in exact.items() if name not in claimed}
    return [exact.get(name, loose.get(name_key(name))) for name in wanted]


def find_column(names: Sequence[str], wanted: str, hint: str = NO_HEADER) -> str:
    """The name in `names` that the user means by `wanted`."""
    if wanted in names:
        return wanted
    found = [name for name in names if name_key(name) == name_key(wanted)]
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(f"{wanted!r} could mean any of the columns {listing(found)}; spell it exactly.")
    close = difflib.get_close_matches(wanted, names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else hint
    raise InputError(f"There is no column {wanted!r} among {listing(names)}.{hint}")


def check_names(names: Sequence[str], where: str) -> None:
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{where} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}, so drop some.")
    if len(set(names)) < len(names):
        name = Counter(names).most_common(1)[0][0]
        first, second, *_ = (position for position, other in enumerate(names, 1) if other == name)
        raise InputError(
            f"{where} has the duplicate name {name!r} in columns {first} and {second}; rename one."
        )
