"""The levels of a category, and which spellings are one level."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from lsam.data.options import ReadOptions
from lsam.data.parsing import distinct
from lsam.errors import InputError
from lsam.files.cells import GAPS, PLAIN_NUMBER, gap_keys, level_key
from lsam.files.names import listing
from lsam.files.options import MAX_CELL_CHARACTERS

logger = logging.getLogger(__name__)

UNSEEN = -1.0


class Codes:
    """Finds a cell among levels: as spelled, or else loosely, unless spelling tells the levels apart."""

    def __init__(self, levels: Sequence[str], declared: bool = False) -> None:
        self.exact = {level: code for code, level in enumerate(levels)}
        loose = {level_key(level): code for level, code in self.exact.items()}
        # In a declared category only numbers match loosely, since files store 7 as 7.0 or 007.
        kept = {key: code for key, code in loose.items() if not declared or PLAIN_NUMBER.fullmatch(key)}
        self.loose = kept if len(loose) == len(levels) else {}

    def __call__(self, missing: tuple[str, ...], text: str) -> float:
        """The level's code, NaN for a gap, or UNSEEN. `missing` holds the user's codes for a gap."""
        key = level_key(text)
        code = self.exact.get(text.strip(), self.loose.get(key))
        if key in gap_keys(missing) and (code is None or key not in GAPS):
            return math.nan
        return UNSEEN if code is None else code


def count_texts(cells: pa.Array) -> Counter[str]:
    texts, positions = distinct(cells)
    counts = Counter[str]()
    for text, count in zip(texts, np.bincount(positions, minlength=len(texts)).tolist(), strict=True):
        counts[text] += count
    return counts


def count_spellings(counts: Mapping[str, int], name: str, options: ReadOptions) -> dict[str, int]:
    """The rows of each spelling that is no gap, without its padding; the most frequent first."""
    gaps, totals = gap_keys(options.missing), Counter[str]()
    for text, count in counts.items():
        if len(text) > MAX_CELL_CHARACTERS:
            raise InputError(
                f"Column {name!r} has a cell of over {MAX_CELL_CHARACTERS:,} characters; drop it."
            )
        if count and level_key(text) not in gaps:
            totals[text.strip()] += count
    return _by_frequency(totals)


def merge_levels(spellings: Mapping[str, int], name: str, declared: bool) -> dict[str, int]:
    """Each level in its commonest spelling. Nothing merges if declared, or if one level would be left."""
    alike = group_spellings(spellings)
    if declared or len(alike) == 1:
        return dict(spellings)
    note_merges(name, alike)
    return _by_frequency({group[0]: sum(spellings[text] for text in group) for group in alike})


def group_spellings(spellings: Iterable[str]) -> list[list[str]]:
    groups = defaultdict(list)
    for text in spellings:
        groups[level_key(text)].append(text)
    return list(groups.values())


def note_merges(name: str, groups: Iterable[Sequence[str]]) -> None:
    if merged := [group for group in groups if len(group) > 1]:
        others = f", and likewise for {len(merged) - 1:,} more" * (len(merged) > 1)
        logger.warning(
            f"Column {name!r}: took {listing(merged[0], 4)} as the same{others}. Naming the column in "
            "`categorical` keeps them apart."
        )


def _by_frequency(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda pair: (-pair[1], level_key(pair[0]), pair[0])))
