"""The subgroups into which a column divides rows."""

from functools import partial

import numpy as np
import pyarrow as pa

from lsam.data.columns import kind_of, read_column
from lsam.data.levels import Codes, count_spellings, count_texts, merge_levels
from lsam.data.options import ReadOptions
from lsam.data.parsing import read_each

MAX_SUBGROUPS = 12


def find_subgroups(name: str, cells: pa.Array, options: ReadOptions) -> dict[str, np.ndarray]:
    """The rows of each level, or of each quarter of many numbers or times. Rare levels and gaps come last."""
    is_declared = pa.types.is_dictionary(cells.type)
    levels = list(merge_levels(count_spellings(count_texts(cells), name, options), name, is_declared))
    kind = "category" if is_declared else kind_of(name, cells, options)
    if len(levels) > MAX_SUBGROUPS and kind != "category":
        codes = read_column(name, kind, cells, options)
        quarters = np.nanquantile(codes, [0.25, 0.5, 0.75], method="lower").searchsorted(codes)
        masks = [(quarters == quarter) & ~np.isnan(codes) for quarter in range(4)]
        show = "{:g}".format if kind == "number" else lambda seconds: str(np.datetime64(int(seconds), "s"))
        found = {
            f"{show(codes[mask].min())} to {show(codes[mask].max())}": mask for mask in masks if mask.any()
        }
    else:
        codes = np.asarray(read_each(cells, partial(Codes(levels), options.missing)))
        found = {level: codes == levels.index(level) for level in sorted(levels[:MAX_SUBGROUPS])}
        found["(others)"] = codes >= MAX_SUBGROUPS
    found["(missing)"] = np.isnan(codes)
    return {level: np.flatnonzero(mask) for level, mask in found.items() if mask.any()}
