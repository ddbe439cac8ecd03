import numpy as np
import pandas as pd
import pytest

from lsam.data.roles import encode_groups, encode_times
from lsam.data.sources import Source, load_dataset
from lsam.errors import InputError


@pytest.fixture
def load(tmp_path):
    def load(contents, **kwargs):
        (tmp_path / "clinic.csv").write_text(contents)
        return load_dataset(Source(str(tmp_path / "clinic.csv"), **kwargs))

    return load


@pytest.mark.parametrize(
    ("cells", "task", "labels"),
    [
        (["0", "1.0", "1"], "classification", [0, 1, 1]),
        (["TRUE", "false", "True"], "classification", [True, False, True]),
        (["Yes", "yes ", "Yes", "no"], "classification", ["Yes", "Yes", "Yes", "no"]),
        (["1", "2", "U"], "classification", ["1", "2", "U"]),
        (["0.5", "1", "2"], "regression", [0.5, 1.0, 2.0]),
        (["$100", "$2000", "$350"], "regression", [100.0, 2000.0, 350.0]),
    ],
)
def test_labels_are_cleaned_and_give_the_task(load, cells, task, labels):
    data = load("x,Target\n" + "".join(f"1,{cell}\n" for cell in cells))
    assert (data.task, repr(data.target.tolist())) == (task, repr(labels))


def test_a_given_task_wins(load):
    assert load("x,target\n1,0\n2,1\n", task="regression").target.dtype == np.float64
    assert load("x,target\n1,.5\n2,1.5\n3,2\n", task="classification").target.tolist() == [".5", "1.5", "2"]


def test_roles_leave_the_features_and_unlabelled_rows_are_counted(load, caplog):
    data = load(
        "who,day,w,junk,code,died\na,2024-03-01,1,x,5,1\nb,,,x,5,NA\nA,2024-01-01,2.5,x,6,0\n",
        target="Died",
        groups="who",
        time="day",
        weight="W",
        drop=("junk",),
        categorical=("CODE",),
    )
    assert (data.name, data.features.column_names, data.categorical) == ("clinic", ["code"], ("code",))
    assert (data.groups.tolist(), data.times.tolist(), data.weights.tolist()) == ([0, 0], [1, 0], [1, 2.5])
    assert "Left out 1 of 3 rows" in caplog.text


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({}, "needs `y`"),
        ({"target": "z"}, "no column 'z'"),
        ({"target": "e"}, "no label"),
        ({"target": "y", "weight": "x"}, "weight of 0 or more in row 2"),
        ({"target": "y", "groups": "y"}, "is the target"),
        ({"target": "y", "drop": ("x", "e")}, "no column to predict"),
    ],
)
def test_unusable_roles_are_named(load, kwargs, message):
    with pytest.raises(InputError, match=message):
        load("x,y,e\n1,0,\n-2,1,\n", **kwargs)


def test_bundled_tables_load():
    iris, diabetes = (load_dataset(Source(f"sklearn:{name}")) for name in ("iris", "diabetes"))
    assert (iris.features.read().shape, iris.task, diabetes.task) == (
        (150, 4),
        "classification",
        "regression",
    )
    for location, message in [("sklearn:nope", "choose from"), ("openml:x", "id"), ("no.csv", "not exist")]:
        with pytest.raises(InputError, match=message):
            load_dataset(Source(location))


def test_a_row_without_a_group_is_its_own_group():
    codes = encode_groups(["b", None, "b", "a", np.nan])
    assert codes[0] == codes[2]
    assert sorted(set(codes)) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "column",
    [
        [10, 9, 10],
        ["10", "9", "10"],
        ["01/02/2024", "13/01/2024", "1/2/2024"],
        pd.to_datetime(["2024-02-01", "2024-01-13", "2024-02-01"]),
    ],
)
def test_times_become_ranks(column):
    assert encode_times(column).tolist() == [1, 0, 1]


def test_a_missing_time_is_an_error():
    with pytest.raises(InputError, match="no time in row 2"):
        encode_times([1.0, np.nan])


def test_full_width_letters_spell_the_same_level_and_superscripts_do_not():
    codes = encode_groups(["AB", "\uff21\uff22", "m2", "m²"])
    assert codes.tolist() == [0, 0, 1, 2]
