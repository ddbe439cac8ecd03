import csv
import io

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lsam.data.shards import read_shards, write_shards
from lsam.errors import InputError
from lsam.files.output import write_csv
from lsam.table import ROW_FIELDS, Table

VALUES = np.random.default_rng(0).normal(size=(3, 10)).astype(np.float32).T
TABLE = Table(
    values=VALUES,
    observed=VALUES > 0,
    n_levels=(0, 4, 0),
    n_classes=2,
    labels=np.arange(10, dtype=np.int32) % 2,
    groups=np.arange(10, dtype=np.int32) // 3,
)


@pytest.mark.parametrize("rows_per_shard", [3, 10])
def test_shards_give_back_the_table(tmp_path, rows_per_shard):
    write_shards(TABLE, tmp_path, 1)
    write_shards(TABLE, tmp_path, rows_per_shard)
    table = read_shards(tmp_path)
    for name in ROW_FIELDS:
        np.testing.assert_array_equal(getattr(table, name), getattr(TABLE, name), strict=True)
    assert (table.n_levels, table.n_classes) == (TABLE.n_levels, 2)


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-200] + b"x" + data[-199:]])
def test_a_damaged_shard_is_named(tmp_path, damage):
    write_shards(TABLE, tmp_path, 5)
    shard = tmp_path / "shard-00001.arrow"
    shard.write_bytes(damage(shard.read_bytes()))
    with pytest.raises(InputError, match=shard.name):
        read_shards(tmp_path)


def test_shards_do_not_replace_other_files(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match="holds no shards"):
        write_shards(TABLE, tmp_path)


def written(*batches):
    write_csv(map(pa.table, batches), file := io.BytesIO())
    return list(csv.reader(io.StringIO(file.getvalue().decode(), newline="")))


def test_formulas_stay_text_and_numbers_stay_numbers():
    formulas, harmless = (
        ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1"],
        ["-1", "+", "-", "-1.5e3", "007", "<script>"],
    )
    rows = written({"=id": formulas, "p": [-0.5] * 5}, {"=id": harmless, "p": [None] * 6})
    assert rows == [["'=id", "p"], *(["'" + cell, "-0.5"] for cell in formulas), *([c, ""] for c in harmless)]


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text('aé,;"\r\n ')))
def test_any_other_text_is_read_back_unchanged(cells):
    assert written({"id": pa.array(cells, pa.string())}) == [["id"], *([cell] for cell in cells)]
