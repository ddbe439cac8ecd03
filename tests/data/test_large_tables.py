import gc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from samples import make_schema

from lsam.data import encoding, parts, shards
from lsam.data.dataset import read_dataset, write_dataset
from lsam.data.encoding import encode_rows, fit_schema
from lsam.data.options import ReadOptions
from lsam.data.sources import Source, load_dataset
from lsam.errors import InputError
from lsam.files import formats
from lsam.storage import localize
from lsam.table import ROW_FIELDS

N_ROWS = 3000
TRAIN = np.flatnonzero(np.arange(N_ROWS - 100) % 4)


def clinic():
    rng, row = np.random.default_rng(0), np.arange(N_ROWS)
    ward = rng.choice(["North", "north ", "South", "NA"], N_ROWS).astype(object)
    ward[[5, 1501, 8]] = "Annex", "Tent", "Test only"
    return {
        "dose": pa.array(rng.normal(size=N_ROWS), mask=row == 77),
        "ward": ward,
        "rare": pa.array(row / 7, mask=~np.isin(row, [901, 2002])),
        "rare word": pa.array(["seen"] * N_ROWS, mask=row != 1234),
        "dashes": np.where(row == 1111, "2.5", "-"),
        "ticket": [f"t{number}" for number in row],
        "day": np.datetime64("2020-01-01") + (row % 900).astype("timedelta64[D]"),
        "who": row // 5,
        "w": 1 + row % 3,
        "target": np.where(row == 4, "odd", rng.choice(["no", "yes"], N_ROWS)),
    }


@pytest.fixture
def load(tmp_path):
    def load(columns=None, name="clinic.parquet", **kwargs):
        write = pq.write_table if name.endswith("parquet") else pyarrow.csv.write_csv
        write(pa.table(columns or clinic()), tmp_path / name)
        roles = {} if columns else {"groups": "who", "weight": "w", "time": "day"}
        return load_dataset(Source(str(tmp_path / name), **roles | kwargs))

    return load


@pytest.fixture
def shrink(monkeypatch):
    def shrink():
        monkeypatch.setattr(formats, "BATCH_ROWS", 170)
        monkeypatch.setattr(parts, "PART_CELLS", 2500)
        monkeypatch.setattr(encoding, "SAMPLE_ROWS", 200)
        monkeypatch.setattr(shards, "MAX_LOADED_CELLS", 100)

    return shrink


def assert_same_table(first, second):
    for name in ROW_FIELDS:
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name), strict=True)


@pytest.mark.parametrize("name", ["clinic.parquet", "clinic.csv"])
def test_a_large_table_is_read_as_a_small_one_is(load, shrink, tmp_path, name):
    small = load(name=name)
    schema = fit_schema(small, TRAIN)
    expected = encode_rows(small, schema, tmp_path / "small", TRAIN)
    shrink()
    large = load(name=name)
    assert (len(large), large.digest) == (N_ROWS, small.digest)
    assert len(large.features.parts.sizes) > 5

    for sampled, exact in zip(fit_schema(large, TRAIN).columns, schema.columns, strict=True):
        assert replace(sampled, center=exact.center, scale=exact.scale, decimal=exact.decimal) == exact
        assert (sampled.center, sampled.scale) == pytest.approx((exact.center, exact.scale), abs=0.25)
    table = encode_rows(large, schema, tmp_path / "large", TRAIN)
    assert (type(table.values), type(expected.values)) == (shards.ShardedArray, np.ndarray)
    assert_same_table(table, expected)


def test_the_schema_sees_only_its_rows_but_every_class(load, tmp_path):
    data = load()
    schema = fit_schema(data, TRAIN)
    alone = make_schema(data.features.read(TRAIN), data.target[TRAIN], task=data.task)
    assert schema.columns == alone.columns
    assert "Test only" not in schema.columns[1].levels
    table = encode_rows(data, schema, tmp_path / "test", np.array([4, 8]))
    assert schema.classes[table.y].tolist() == ["odd", data.target[8]]
    assert (table.groups.tolist(), table.times.tolist(), table.weights.tolist()) == ([0, 1], [4, 8], [2, 3])


def test_rows_on_disk_are_indexed_like_an_array_from_many_threads(load, shrink, tmp_path):
    shrink()
    data = load()
    lazy = encode_rows(data, fit_schema(data), tmp_path / "shards")
    whole = lazy.take(slice(None))
    scattered = np.random.default_rng(0).integers(N_ROWS, size=500)
    choices = [slice(400, 900), slice(2900, 9000), slice(7, None, 611), slice(None, None, -7), slice(5, 5)]
    choices += [scattered, np.sort(scattered), scattered[:0], np.arange(N_ROWS) % 9 == 0]
    with ThreadPoolExecutor(4) as pool:
        for rows, taken in zip(choices, pool.map(lazy.take, choices), strict=True):
            assert_same_table(taken, whole.take(rows))
    assert_same_table(lazy.sample(50), whole.sample(50))
    with pytest.raises(IndexError):
        lazy.values[np.array([N_ROWS])]


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize(("cell", "message"), [("<0.01", "row 2,502 is '<0.01'"), ("inf", "in row 2,502")])
def test_errors_name_the_row_of_the_file(load, shrink, tmp_path, large, cell, message):
    if large:
        shrink()
    row = np.arange(N_ROWS)
    data = load({"x": np.where(row == 2501, cell, (row / 7).astype(str)), "target": ["", "a", "b"] * 1000})
    with pytest.raises(InputError, match=message):
        encode_rows(data, fit_schema(data, np.arange(100, 2000)), tmp_path / "shards")
    with pytest.raises(InputError, match=message):
        encode_rows(data, fit_schema(data, np.arange(100)), tmp_path / "shards", np.arange(1500, 2000))


@pytest.mark.parametrize("role", ["weight", "time"])
def test_errors_about_roles_name_the_row_of_the_file(load, role):
    with pytest.raises(InputError, match="in row 3"):
        load({"x": [1, 2, 3], "r": [1, 2, None], "target": [None, 0, 1]}, **{role: "r"})


def test_the_digest_follows_the_contents_and_not_the_name(load):
    columns = {
        "x": [1.5, None, 3],
        "c": pa.array(["ab", "c", None]).dictionary_encode(),
        "s": ["ab", "c", None],
        "day": [date(2024, 1, 1), None, date(2024, 1, 2)],
        "cost": [Decimal("1.5"), None, None],
        "flag": [True, False, None],
        "nothing": [None] * 3,
        "r": [1, 1, 2],
        "target": [0, 1, 1],
    }
    digest = load(columns).digest
    assert (
        digest == load(columns, "other.parquet").digest == "d861f6ecc70dd06deeb2"
    )  # Stored results are keyed by it.
    changes = [{"x": [None, 1.5, 3]}, {"s": ["a", "bc", None]}, {"s": ["ab", "c", ""]}, {"target": [1, 0, 1]}]
    settings = [{"task": "regression"}, {"categorical": ("x",)}, {"options": ReadOptions(missing=("3",))}]
    settings += [{"drop": ("r",)}, {"groups": "r"}, {"time": "r"}, {"weight": "r"}]
    others = [load(columns | change) for change in changes] + [
        load(columns, **setting) for setting in settings
    ]
    assert len({digest, *(other.digest for other in others)}) == 1 + len(others)


def test_a_dataset_survives_its_folder(load, shrink, tmp_path):
    shrink()
    data = load(categorical=("rare",), options=ReadOptions(missing=("-999",)))
    write_dataset(data, tmp_path / "dataset")
    back = read_dataset(tmp_path / "dataset")
    assert (back.name, back.digest, back.options) == (data.name, data.digest, data.options)
    assert back.features.read() == data.features.read()
    for name in ("target", "groups", "times", "weights", "file_rows"):
        np.testing.assert_array_equal(getattr(back, name), getattr(data, name), strict=True)


@pytest.mark.parametrize("name", ["shard-00000.arrow", "rows.arrow", "manifest.json"])
@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-9], lambda data: data.replace(b"target", b"tarmac").replace(b"dose", b"nose")],
)
def test_a_damaged_file_of_a_dataset_is_named(load, tmp_path, name, damage):
    write_dataset(load(), tmp_path / "dataset")
    path = tmp_path / "dataset" / name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=name):
        read_dataset(tmp_path / "dataset")


def test_the_spool_is_private_and_goes_with_its_dataset(load):
    data = load()
    folder = data.features.parts.folder
    assert folder.stat().st_mode & 0o077 == 0
    del data
    gc.collect()
    assert not folder.exists()


def test_a_uri_is_read_like_its_file_or_folder(load, tmp_path):
    (tmp_path / "in parts").mkdir()
    digest = load({"x": [1, 2], "target": [0, 1]}, "in parts/a.parquet").digest
    for path in (tmp_path / "in parts", tmp_path / "in parts/a.parquet"):
        assert localize(str(path)) == path
        assert localize(path.as_uri()).name == path.name
        assert load_dataset(Source(path.as_uri())).digest == digest
    with pytest.raises(InputError, match="does not exist"):
        localize((tmp_path / "absent.csv").as_uri())
