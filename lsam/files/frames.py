"""One view of NumPy, pandas, Polars, Arrow and dict input, as Arrow columns or as a few Python rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from lsam.errors import InputError
from lsam.files.cells import CellTypeError, text_of
from lsam.files.names import check_names

# A column's cells: an Arrow array, or Python objects if there are so few that Arrow would be slower.
type Cells = pa.Array | Sequence[Any]
FEW_ROWS = 48


class Frame:
    """A table of any supported kind, which is read and never changed."""

    def __init__(self, X: Any) -> None:
        names = None
        self.lacks_key: np.ndarray | None = None  # Row x column, if the rows are dicts.
        is_dict = isinstance(X, Mapping) and not hasattr(X, "shape")  # A sparse matrix may be both.
        if is_dict and not any(map(_is_column, X.values())):
            X = [X]
        elif is_dict:
            if len({len(cells) if _is_column(cells) else -1 for cells in X.values()}) > 1:
                raise InputError("A dict must hold one value for each name, or columns of one length.")
            X = pa.table(list(map(as_arrow, X.values())), names=list(map(_name, X)))
        if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
            names = list(dict.fromkeys(key for row in X for key in row))
            self.lacks_key = np.array([[key not in row for key in names] for row in X], bool)
            cells = (row.get(key) for row in X for key in names)
            X = np.fromiter(cells, object, len(X) * len(names)).reshape(len(X), len(names))
        elif hasattr(X, "iloc") and X.ndim == 2:
            names = X.columns.tolist()
        elif hasattr(X, "to_arrow") and hasattr(X, "columns"):
            X, names = X.to_arrow(), X.columns
        elif isinstance(X, pa.Table | pa.RecordBatch):
            names = X.column_names
        elif not (type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind != "c"):
            X = _checked_array(X)
        self.data = X
        self.n_rows, self.n_columns = X.shape
        self.names: list[str] | None = None if names is None else list(map(_name, names))
        # Whether the names say more than the positions do, unlike the 0, 1, 2, ... that pandas fills in.
        self.is_named = names is not None and (not names or names != list(range(self.n_columns)))
        check_names(self.names or [str(position) for position in range(self.n_columns)], "The table")

    @property
    def is_matrix(self) -> bool:
        return isinstance(self.data, np.ndarray) and self.data.dtype.kind in "fiu"

    def column(self, position: int) -> pa.Array:
        data = getattr(self.data, "iloc", self.data)
        cells = data[position] if isinstance(data, pa.Table | pa.RecordBatch) else data[:, position]
        try:
            return as_arrow(cells)
        except CellTypeError as error:
            name = self.names[position] if self.names else position
            raise CellTypeError(f"Column {name!r}: {error}") from None

    def columns(self, positions: Sequence[int]) -> list[Cells]:
        if not 0 < self.n_rows <= FEW_ROWS:
            return [self.column(position) for position in positions]
        if isinstance(self.data, pa.Table | pa.RecordBatch):
            return [self.data.column(position).to_pylist() for position in positions]
        rows = self.data if isinstance(self.data, np.ndarray) else self.data.to_numpy(dtype=object)
        columns = rows.T if rows.dtype.kind in "mM" else rows.T.tolist()
        return [columns[position] for position in positions]


def as_arrow(column: Any) -> pa.Array:
    """Any one-dimensional input as an Arrow array; cells of mixed types become text."""
    if hasattr(column, "to_arrow"):
        column = column.to_arrow()
    if np.ma.isMaskedArray(column) and column.ndim == 1:
        return as_arrow(column.data).take(pa.array(np.arange(len(column)), mask=np.ma.getmaskarray(column)))
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        if not hasattr(column, "dtype"):
            if isinstance(column, list | tuple):
                column = [None if cell is np.ma.masked else cell for cell in column]
            column = np.asarray(column, dtype=object)
        if column.ndim != 1:
            raise InputError(f"Expected one column, but got an array of shape {column.shape}.")
        try:
            column = pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):
            column = _as_text(column)
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(column, pa.ExtensionArray) or pa.types.is_nested(column.type):
        return _as_text(column.to_pandas())
    if pa.types.is_dictionary(column.type):
        values = column.dictionary
        if isinstance(values, pa.ExtensionArray):  # Such as the intervals of pandas.cut.
            return pa.DictionaryArray.from_arrays(column.indices, _as_text(values.to_pandas()))
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def is_text(cells: pa.Array) -> bool:
    return pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)


def is_numeric(cells: pa.Array) -> bool:
    return pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)


def holds_byte(cells: pa.Array, character: str) -> bool:
    """False if no text cell holds this ASCII character. A slice answers for its whole array."""
    return bool((np.frombuffer(cells.buffers()[2] or b"", np.uint8) == ord(character)).any())


def _is_column(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes)


def _name(label: Any) -> str:
    return str(label).removesuffix(".0") if isinstance(label, float) else str(label)


def _as_text(cells: Any) -> pa.Array:
    texts = pa.array([text_of(cell) or None for cell in cells], pa.string())
    return texts.dictionary_encode() if str(getattr(cells, "dtype", "")) == "category" else texts


def _checked_array(X: Any) -> np.ndarray:
    if isinstance(X, list | tuple) and any(map(np.ma.isMaskedArray, X)):
        X = np.ma.stack(X)
    if np.ma.isMaskedArray(X):
        gap: Any = (
            np.nan if X.dtype.kind in "fiu" else np.array("NaT", X.dtype) if X.dtype.kind in "mM" else None
        )
        X = np.where(X.mask, gap, X.data)
    # Left to itself, NumPy turns the numbers of a list into text if one cell is text.
    is_lists = isinstance(X, list | tuple) and all(type(row) in (list, tuple) for row in X)
    if is_lists and (rows := np.array(X, object)).ndim == 2 and rows.size:
        return rows
    from sklearn.utils import check_array

    return check_array(X, dtype=object if isinstance(X, list | tuple) else None, ensure_all_finite=False)
