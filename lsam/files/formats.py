"""Read a table from a file of any supported format, whole or in batches."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from lsam.errors import InputError, one_line
from lsam.files.names import check_names, name_key
from lsam.files.options import BY_CONTENTS, FileOptions
from lsam.files.text import inapplicable_options, read_text

BATCH_ROWS = 65_536
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # How their files begin.


def read_batches(
    path: str | Path, options: FileOptions = BY_CONTENTS, *, expect: Sequence[str] = ()
) -> Iterator[pa.Table]:
    """Yield the rows in order. The header is the row that holds the names in `expect`."""
    path, n_rows = Path(path).expanduser(), 0
    if not path.exists():
        raise InputError(f"{path} does not exist; check the path.")
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is a pipe or a device; save the table to a file first.")
    try:
        for batch in _read(path, options, tuple(expect)):
            if len(batch):
                n_rows += len(batch)
                yield batch
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path} cannot be read: {one_line(error)}") from error
    if not n_rows:
        raise InputError(f"{path} has no rows of data.")


def read_file(
    path: str | Path, options: FileOptions = BY_CONTENTS, *, expect: Sequence[str] = ()
) -> pa.Table:
    return pa.concat_tables(read_batches(path, options, expect=expect))


def inapplicable(path: Path, saved: FileOptions) -> list[str]:
    """Which of the options that were given for another file are plainly wrong for this one."""
    if not path.is_file():
        return []
    if not _magic(path).startswith(WORKBOOKS):
        return inapplicable_options(path, saved)
    from lsam.files.workbook import sheet_names

    return ["sheet"] if saved.sheet and name_key(saved.sheet) not in map(name_key, sheet_names(path)) else []


def _read(path: Path, options: FileOptions, expect: Sequence[str]) -> Iterator[pa.Table]:
    """Choose a reader by the file's first bytes, since extensions are often wrong."""
    if path.is_dir():
        return _named(_read_parquet_folder(path), path)
    if (magic := _magic(path)).startswith(b"PAR1"):
        return _named(_read_parquet(path), path)
    if magic.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return _named(_read_arrow(path, is_stream=magic != b"ARROW1"), path)
    if magic.startswith(WORKBOOKS):
        from lsam.files.workbook import read_workbook

        return read_workbook(path, options, expect)
    return read_text(path, options, expect)


def _magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(6)


def _named(batches: Iterator[pa.RecordBatch], path: Path) -> Iterator[pa.Table]:
    for batch in batches:
        check_names(batch.schema.names, str(path))
        # pandas stores a shuffled index under this name, which is no column of the user's.
        names = [name for name in batch.schema.names if not name.startswith("__index_level_")]
        for start in range(0, len(batch), BATCH_ROWS):
            yield pa.Table.from_batches([batch.select(names).slice(start, BATCH_ROWS)])


def _read_parquet(path: Path) -> Iterator[pa.RecordBatch]:
    import pyarrow.parquet as pq

    with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**16) as file:
        yield from file.iter_batches(BATCH_ROWS)


def _read_parquet_folder(path: Path) -> Iterator[pa.RecordBatch]:
    import pyarrow.dataset as ds

    dataset = ds.dataset(path, format="parquet", partitioning="hive")
    # A column that is empty in one part has no type there.
    schemas = [dataset.schema, *(part.physical_schema for part in dataset.get_fragments())]
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    for part in dataset.get_fragments():
        yield from part.to_batches(schema=schema, batch_size=BATCH_ROWS, batch_readahead=1)


def _read_arrow(path: Path, is_stream: bool) -> Iterator[pa.RecordBatch]:
    with pa.OSFile(str(path)) as file:
        if is_stream:
            yield from pa.ipc.open_stream(file)
        else:
            reader = pa.ipc.open_file(file)
            yield from map(reader.get_batch, range(reader.num_record_batches))
