"""A cell means one thing, whatever stands beside it and however it is stored."""

import gzip

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from samples import make_schema

from lsam.data.arrays import as_dataset
from lsam.data.columns import read_column
from lsam.data.conventions import Conventions
from lsam.data.encoding import fit_schema
from lsam.data.new_table import NewTable
from lsam.data.options import DEFAULT_OPTIONS, ReadOptions
from lsam.data.sources import Source, load_dataset
from lsam.errors import InputError
from lsam.files import text
from lsam.files.formats import read_file
from lsam.files.options import MAX_LINE_CHARACTERS


def schema_of(cells, **options):
    X = cells if isinstance(cells, pd.DataFrame) else pd.DataFrame({"x": cells})
    return make_schema(X, np.arange(len(X)) % 2, **options)


def encode(schema, cells, repeats=1, **options):
    return schema.encode(pd.DataFrame({"x": cells * repeats}), **options).values[: len(cells), 0].tolist()


def load(tmp_path, contents, **keys):
    (tmp_path / "t.csv").write_text(contents)
    return load_dataset(Source(str(tmp_path / "t.csv"), **keys))


COMMAS, DAY_FIRST = ["7,15", "7,4", "6,9"], ["25/03/2022", "26/04/2022", "13/11/2022"]


@pytest.mark.parametrize("repeats", [1, 40])
@pytest.mark.parametrize(
    ("training", "doubtful", "against", "meant", "option"),
    [
        (COMMAS, "7.151", "7.15", "7,151e0", {"decimal": "."}),
        (["7.15", "7.4", "6.9"], "7,151", "7,15", "7.1510", {"decimal": ","}),
        (DAY_FIRST, "02/11/2022", "03/25/2022", "2022-02-11", {"day_first": False}),
    ],
)
def test_a_cell_in_doubt_is_never_read_against_another(training, doubtful, against, meant, option, repeats):
    schema, message = schema_of(training), f"'{doubtful}'.*ambiguous.*'{against}'.*{next(iter(option))}"
    with pytest.raises(InputError, match=message):
        encode(schema, [doubtful, against], repeats)
    for first, second in ([doubtful, against], [against, doubtful]):  # In separate batches.
        encode(schema, [first], repeats, conventions=(seen := Conventions()))
        with pytest.raises(InputError, match=message):
            encode(schema, [second], repeats, conventions=seen)
    stated = encode(schema, [doubtful, against], repeats, conventions=Conventions(ReadOptions(**option)))
    assert stated == encode(schema, [meant, against])


def test_alone_it_follows_training_and_after_typed_training_its_own_file():
    assert encode(schema_of(DAY_FIRST), ["02/11/2022"]) == encode(schema_of(DAY_FIRST), ["2022-11-02"])
    typed = schema_of([7.15, 7.4, 6.9])
    assert encode(typed, ["7,151", "7,15"]) == encode(typed, [7.151, 7.15])
    assert encode(schema_of(COMMAS), [7.151, "7,15"]) == encode(typed, [7.151, 7.15])


@pytest.mark.parametrize(
    ("cells", "option"),
    [
        (["1,5", "1.5", "1.234"], {"decimal": "."}),
        ([*DAY_FIRST, "03/25/2022", "01/02/2022"], {"day_first": True}),
    ],
)
def test_a_column_that_contradicts_itself_needs_the_option(cells, option):
    with pytest.raises(InputError, match=f"ambiguous.*{next(iter(option))}"):
        schema_of(cells)
    assert len(set(encode(schema_of(cells, options=ReadOptions(**option)), cells))) > 1


def test_a_late_cell_shows_the_mark_for_all_before_it():
    assert schema_of(["1.234"] * 900 + ["1.234.567"]).columns[0].center == 1234


def test_a_workbook_is_read_as_it_is_shown(tmp_path):
    (sheet := (book := openpyxl.Workbook()).active).append(["id", "share", "stay", "price"])
    sheet.append([7, 0.07, pd.Timedelta("8 days 20:40:51").to_pytimedelta(), 1.5])
    for cell, shown in zip(sheet[2], ['"P"000-00_)', "0.0%", "[h]:mm:ss", '0.00"%"_%'], strict=True):
        cell.number_format = shown
    book.save(path := tmp_path / "book.xlsx")
    assert read_file(path).to_pylist() == [{"id": "P000-07", "share": "7%", "stay": "765651", "price": "1.5"}]
    assert read_file(path, ReadOptions(as_shown=False))["share"].to_pylist() == ["0.07"]
    sheet["D2"] = "=B2*2"
    book.save(path)
    with pytest.raises(InputError, match="cell D2: the formula has no stored value"):
        read_file(path)


STAYS = pd.to_timedelta(["8 days 20:40:51", "0 days 01:00:00", "-1 days +23:00:00", "2 days"])


@pytest.mark.parametrize(
    "cells",
    [
        *(STAYS.as_unit(unit) for unit in ("s", "ms", "ns")),
        list(map(str, STAYS)),
        list(map(str, STAYS.to_pytimedelta())),
        ["212:40:51", "1:00:00", "-1:00:00", "48:00:00"],
        ["P8DT20H40M51S", "PT1H", "-PT1H", "P2D"],
    ],
)
def test_a_duration_is_its_seconds_as_a_feature_and_as_a_target(cells):
    seconds = STAYS.total_seconds().tolist()
    assert schema_of(cells).columns == schema_of(seconds).columns
    assert as_dataset(np.eye(4), cells, "regression").target.tolist() == seconds


@pytest.mark.parametrize("dtype", ["float32", "float64", "str"])
def test_codes_for_gaps_and_levels_survive_any_type(dtype):
    cells, options = np.array([-999.9, 0.1, 0.7]).astype(dtype), ReadOptions(missing=["-999.9"])
    assert np.isnan(read_column("x", "number", pa.array(cells), options)).tolist() == [True, False, False]
    for task in ("regression", "classification"):
        assert len(as_dataset(np.eye(3), cells, task, options=options)) == 2
    schema = schema_of([0.1, 0.7], categorical=["x"])
    assert schema.encode(pd.DataFrame({"x": cells[1:]})).observed.all()
    assert len(schema_of(cells, categorical=["x"], options=options).columns[0].levels) == 2


@pytest.mark.parametrize("levels", [["AA", "Aa", "aa", "BB"], ["0389", "389", "389.0"], ["1.1", "1.10"]])
def test_what_is_declared_never_merges(tmp_path, levels):
    for schema in (schema_of(levels, categorical=["x"]), schema_of(pd.Categorical(levels))):
        assert [schema.columns[0].levels[int(code)] for code in encode(schema, levels)] == levels
    contents = "x,target\n" + "".join(f"1,{level}\n" for level in levels)
    for keys in ({"task": "classification"}, {"categorical": ("target",)}):
        assert load(tmp_path, contents, **keys).target.tolist() == levels


def test_other_merges_are_noted_and_never_flatten_a_column(tmp_path, caplog):
    assert len(schema_of(["AA", "Aa", "aa"]).columns[0].levels) == 3
    assert not caplog.text
    assert schema_of(["Yes", "Yes", "yes", "No"]).columns[0].levels == ("Yes", "No")
    assert load(tmp_path, "x,target\n1,0389\n1,389\n1,5\n").target.tolist() == [389, 389, 5]
    assert "took 'Yes', 'yes' as the same" in caplog.text and "took '0389', '389'" in caplog.text


@pytest.mark.parametrize("task", [None, "classification"])
@pytest.mark.parametrize("classes", [("0", "1"), ("no", "yes"), ("FALSE", "TRUE"), ("1", "2", "3")])
def test_a_placeholder_is_no_class(tmp_path, task, classes):
    cells = [*classes, "#DIV/0!", "-", "#NAME?"]
    data = load(tmp_path, "x,target\n" + "".join(f"1,{cell}\n" for cell in cells), task=task)
    assert len(data) == len(set(data.target)) == len(classes)


@pytest.mark.parametrize("values", [np.arange(110) / 7, pd.date_range("2020-01-01", periods=110)])
def test_a_word_that_fills_most_of_a_column_is_named(values):
    cells = [*map(str, values), *["not done"] * 165]
    with pytest.raises(InputError, match=r"row 111 is 'not done'.*missing"):
        schema_of(cells)
    assert schema_of(cells, options=ReadOptions(missing=["not done"])).columns[0].missing_rate == 0.6


@pytest.mark.parametrize("is_long", [False, True])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ('3,",0', '7,",1'),
        ('",a,0', '",b,1'),
        ('3,a,"', '7,b,"'),
        ('3,"5 inch,0', '7,6",1'),
        ('3,",0', '7,"b",1'),
        ('"3, 4",",0', '7,",1'),
    ],
)
def test_two_stray_quotes_lose_no_row(tmp_path, monkeypatch, first, second, is_long):
    if is_long:
        monkeypatch.setattr(text, "HEAD_BYTES", 100)
    rows = ["id,note,y", *["1,a,0"] * 50, first, "4,c,0", second, "8,d,1"]
    (path := tmp_path / "t.csv").write_text("\n".join(rows))
    with pytest.raises(InputError, match="line 52: a lone quote joins the rows up to line 54"):
        read_file(path, expect=["y"])


def test_prose_of_several_lines_is_one_cell_and_one_column_keeps_its_gaps(tmp_path):
    (path := tmp_path / "t.csv").write_text('id,y,note\n1,0,"Hello\nwell, ok, bye"\n')
    assert len(read_file(path, expect=["y"])) == 1
    path.write_text("x\n1\n\n2\n\n")
    assert read_file(path, expect=["x"])["x"].to_pylist() == ["1", "", "2"]


@pytest.mark.parametrize("expect", [(), ("1", "2", "3")])
def test_a_row_of_numbers_is_not_taken_for_a_header(tmp_path, expect):
    (path := tmp_path / "t.csv").write_text("5,5,5\n4,4,4\n3,1,2\n5,1,1\n")
    with pytest.raises(InputError, match="no header row"):
        read_file(path, expect=expect)


def test_an_endless_line_is_refused(tmp_path):
    (path := tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"x,y\n" + b"1" * 3 * MAX_LINE_CHARACTERS))
    with pytest.raises(InputError, match="line 2: the limit"):
        read_file(path, DEFAULT_OPTIONS)


@pytest.mark.parametrize("names", [[2021, 2022, 2023], [0, 1, 2], [1, 0, 2], [0.5, 1.0, 2.0]])
def test_numbers_as_column_names_are_names(names):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 3)), columns=names)
    schema = schema_of(X)
    for same in (X[[names[1], names[0], names[2]]], X.to_numpy()):
        np.testing.assert_array_equal(schema.encode(same).values, schema.encode(X).values)


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("way", ["mask", "column", "list", "weight"])
def test_rows_that_should_not_count_shape_nothing(task, way):
    X, y = pd.DataFrame({"x": [1, 2, 3, 900], "site": list("aabz")}), np.array([0, 1, 1, -9999])
    masked = np.ma.masked_equal(y, -9999)
    labels = {"mask": masked, "column": masked[:, None], "list": list(masked), "weight": y}[way]
    weights = {"sample_weight": [1, 1, 1, 0]} if way == "weight" else {}
    with pytest.warns() if way == "column" else np.errstate():
        assert as_dataset(X, labels, task, **weights).target.tolist() == [0, 1, 1]
        assert make_schema(X, labels, task, **weights).to_json() == make_schema(X[:3], y[:3], task).to_json()


def test_a_code_for_a_gap_holds_in_typed_dates_and_codes_with_a_letter_stay_levels():
    dates = pd.to_datetime(["1900-01-01", "2020-01-01", "2021-01-01", "2022-01-01"] * 20)
    assert schema_of(dates, options=ReadOptions(missing=["1900-01-01"])).columns[0].missing_rate == 0.25
    assert schema_of([*map(str, range(1, 23)), *"XY" * 9] * 5).columns[0].kind == "category"


def test_a_target_of_short_durations_is_a_quantity(tmp_path):
    data = load(tmp_path, "x,target\n1,1:05:00\n2,0:00:30\n3,2:00:00\n")
    assert (data.task, data.target.tolist()) == ("regression", [3900, 30, 7200])


def test_a_target_and_weights_in_doubt_follow_the_other_columns_or_else_training(tmp_path):
    rows = ["8.256;1.000", "978;500", "5.800;2.000"]
    shown, hidden = ("area;y;w\n" + "\n".join(f"{area};{row}" for row in rows) for area in ("109,9", "109"))
    dataset = load(tmp_path, shown, target="y", weight="w")
    assert dataset.target.tolist() == [8256, 978, 5800] and dataset.weights.tolist() == [1000, 500, 2000]
    assert load(tmp_path, hidden, target="y").target.tolist() == [8.256, 978, 5.8]
    stated = load(tmp_path, hidden, target="y", weight="w", options=ReadOptions(decimal=","))
    for training in (dataset, stated):
        new = NewTable.open(fit_schema(training), tmp_path / "t.csv")
        assert new.labelled("y", None, None).target.tolist() == [8256, 978, 5800]


@pytest.mark.parametrize(("first_year", "years"), [(1940, [2039, 1940, 1976]), (1977, [2039, 2040, 2076])])
def test_a_year_of_two_digits_lies_in_a_fixed_century(first_year, years):
    cells = pa.array(["25/03/39", "25 Mar 40", "25.03.76"])
    seconds = read_column("born", "time", cells, ReadOptions(first_year=first_year))
    assert pd.to_datetime(seconds, unit="s").year.tolist() == years
