import gzip
import json
from dataclasses import asdict

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from lsam.data.encoding import fit_schema
from lsam.data.options import ReadOptions
from lsam.data.sources import Source, load_dataset
from lsam.errors import InputError
from lsam.files import text
from lsam.files.formats import read_batches, read_file
from lsam.files.names import find_column

ROWS = [
    ["dose", "city", "seen", "BAD"],
    ["1.5", "Zürich", "2024-01-13", "1"],
    ["", "New York", "2024-02-01", "0"],
    ["-1200.25", "", "2024-03-05", "0"],
    ["4", "Zürich", "", "1"],
]


def lines(separator=",", rows=ROWS):
    return "".join(separator.join(row) + "\n" for row in rows)


CLEAN = lines()
ARFF = (
    "\ufeff% a comment\n@relation r\n@attribute dose real\n@ATTRIBUTE\t'city' {Zürich, 'New York'}\n"
    "@attribute seen date 'yyyy-MM-dd'\n@attribute BAD {0, 1}\n@data\n"
) + lines(",", [[f"'{cell}'" if " " in cell else cell or "?" for cell in row] for row in ROWS[1:]])
FORMS = {
    "tabs": lines("\t").encode(),
    "pipes": lines("|").encode(),
    "spaces": lines("   ", [[f'"{cell}"' for cell in row] for row in ROWS]).encode(),
    "padded": lines(", ", [[f'"{cell}"' for cell in row] for row in ROWS]).encode(),
    "decimal commas": lines(";").replace(".", ",").encode(),
    "thousands": CLEAN.replace("-1200.25", '"-1,200.25"').encode(),
    "European thousands": lines(";").replace(".", ",").replace("1200", "1.200").encode(),
    "currency": CLEAN.replace("-1200.25", "($1200.25)").replace("1.5", "1.5 €").encode(),
    "trailing minus": CLEAN.replace("-1200.25", "1200.25-").encode(),
    "day first": CLEAN.replace("2024-01-13", "13/01/2024").replace("2024-02-01", "1/2/24").encode(),
    "month names": CLEAN.replace("2024-03-05", "5 Mar 2024").encode(),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "blank lines": ("\n" + CLEAN.replace("\n", "\n\n")).encode(),
    "title": ("Loans, 2024\nBAD,,,\n\n" + CLEAN).encode(),
    "sep line": ("sep=;\n" + lines(";")).encode(),
    "empty columns": CLEAN.replace("\n", ",,\n").encode(),
    "quoted newline": CLEAN.replace("New York", '"New\nYork"').encode(),
    "no last newline": CLEAN.rstrip().encode(),
    "gzip": gzip.compress(CLEAN.encode()),
    "ARFF": ARFF.encode(),
}


def encoded(path):
    data = load_dataset(Source(str(path), "bad"))
    schema = fit_schema(data)
    table = schema.encode(data.features.read())
    return schema.features, table.values.tolist(), table.observed.tolist(), repr(data.target)


@pytest.fixture
def write(tmp_path):
    def write(contents, name="table.csv"):
        (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return tmp_path / name

    return write


@pytest.fixture
def small_head(monkeypatch):
    """Make a file of a few hundred bytes take the path of a long one."""
    monkeypatch.setattr(text, "HEAD_BYTES", 200)
    monkeypatch.setattr(text, "BLOCK_BYTES", 256)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_text_file_gives_the_same_table(write, form):
    assert encoded(write(FORMS[form], "form.txt")) == encoded(write(CLEAN))


@pytest.mark.parametrize("form", ["parquet", "folder", "arrow", "xlsx"])
def test_typed_formats_give_the_same_table_as_text(write, tmp_path, form):
    frame, path = pd.read_csv(write(CLEAN), parse_dates=["seen"]), tmp_path / f"typed.{form}"
    if form == "parquet":
        frame.set_axis([7, 2, 9, 4]).to_parquet(path)
    elif form == "folder":
        path.mkdir()
        for row in range(len(frame)):
            part = pa.Table.from_pylist(pa.table(frame).slice(row, 1).to_pylist())
            pq.write_table(part, path / f"{row}.parquet")
    elif form == "arrow":
        pyarrow.feather.write_feather(frame, path)
    else:
        with pd.ExcelWriter(path) as book:
            pd.DataFrame({"About": ["notes"] * 50}).to_excel(book, sheet_name="Read me")
            frame.to_excel(book, sheet_name="Data", startrow=3, startcol=2, index=False)
    assert encoded(path) == encoded(write(CLEAN))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("title", ["", '"A title\nover two lines"\n\n'])
@pytest.mark.parametrize("last", ["", "9,z,\n", " \n"])
def test_long_files_stream_the_same_cells(write, small_head, encoding, title, last):
    body = "".join(f'{row:03d},"é,\n{row}"\n\n' for row in range(100))
    path = write(f"{title}id,note\n{body}{last}".encode(encoding))
    batches = list(read_batches(path, expect=["id"]))
    assert len(batches) > 1
    expected = [{"id": f"{row:03d}", "note": f"é,\n{row}"} for row in range(100)]
    assert pa.concat_tables(batches).to_pylist() == expected + [{"id": "9", "note": "z"}] * ("z" in last)


@pytest.mark.parametrize(("fault", "message"), [("1,2,3", "3 cells"), ("1", "1 cells"), ('1,"2', "quote")])
@pytest.mark.parametrize("n_before", [2, 200])
def test_a_broken_row_is_named_by_its_line(write, small_head, fault, message, n_before):
    path = write("a,b\n" + "1,2\n" * n_before + f"{fault}\n" + "1,2\n" * 5)
    with pytest.raises(InputError, match=f"line {n_before + 2}: .*{message}"):
        read_file(path, expect=["a"])


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("a,b,a\n1,2,3\n", "duplicate name 'a' in columns 1 and 3"),
        ("1.5,2,0\n3,4,1\n", "header.*=False"),
        (b"PAR1 and no more", "cannot be read"),
        (b"PK\x03\x04 and no more", "workbook"),
        (gzip.compress(CLEAN.encode())[:-20], "cannot be read"),
        (b"\x00\x01\x00\x81" * 50, "known format"),
        (ARFF + "1,2\n", "line 12"),
    ],
    ids=range(9),
)
def test_an_unusable_file_gets_one_line(write, contents, message):
    with pytest.raises(InputError, match=message) as caught:
        read_file(write(contents), expect=["a"])
    assert "\n" not in str(caught.value)


def test_an_empty_row_survives_and_a_blank_line_does_not(write):
    table = read_file(write("id,x\n007,1\n,\n\n008,2\n"), expect=["x"])
    assert table["id"].to_pylist() == ["007", "", "008"]


def test_a_workbook_keeps_text_ids_and_reads_the_sheet_asked_for(tmp_path):
    book = openpyxl.Workbook()
    for sheet, rows in [
        (book.active, [["007", 1], [None, None], [8, 2.5]]),
        (book.create_sheet("B"), [["z", 3]]),
    ]:
        for row in [["id", "x"], *rows]:
            sheet.append(row)
    book.save(path := tmp_path / "book.xlsx")
    assert read_file(path, expect=["x"])["id"].to_pylist() == ["007", "", "8"]
    assert read_file(path, ReadOptions(sheet="b"), expect=["x"])["id"].to_pylist() == ["z"]
    with pytest.raises(InputError, match="no sheet 'C'"):
        read_file(path, ReadOptions(sheet="C"))


@pytest.mark.parametrize(
    ("contents", "target", "header", "shape", "labels"),
    [
        (
            "\ufeffLot,Wall,Price\n020,None,215000\n060,NA,105000\n020,Stone,1\n",
            "Price",
            True,
            2,
            [215000, 105000, 1],
        ),
        ('"J(e)";"C%";"class";\n3.919;31.4;RB\n4.17;30;NRB\n', "class", True, 2, ["RB", "NRB"]),
        ("A1,A2,A16\nb,00202,+\n?,?,-\n", "a16", True, 2, ["+", "-"]),
        ("2 38.50 ? 2 \n1 ? 3 1\n", "4", False, 3, [2, 1]),
        ("48,\tyes,ckd\t\n7,no,ckd,\n?, yes,notckd\n", "3", False, 2, ["ckd", "ckd", "notckd"]),
    ],
    ids=["Ames", "biodeg", "crx", "horse-colic", "kidney"],
)
def test_the_quirks_of_well_known_files(write, contents, target, header, shape, labels):
    data = load_dataset(Source(str(write(contents)), target, options=ReadOptions(header=header)))
    assert (len(data.features.column_names), data.target.tolist()) == (shape, labels)


def test_a_number_in_the_data_is_not_taken_for_the_targets_name(write):
    with pytest.raises(InputError, match=r"header.*=False"):
        load_dataset(Source(str(write("5 1.5 9\n3 2.5 0\n")), "3"))


def test_a_header_may_be_numbers(write):
    pd.DataFrame(np.eye(3)).to_csv(path := write(""), index=False)
    assert read_file(path, expect=["2"]).column_names == ["0", "1", "2"]


def test_columns_are_found_apart_from_case_and_spaces():
    assert find_column(["Sale Price", "a", "A"], "saleprice ") == "Sale Price"
    assert find_column(["a", "A"], "A") == "A"
    with pytest.raises(InputError, match=r"'dies'.*Did you mean 'died'"):
        find_column(["died"], "dies")


def test_options_survive_json_and_check_themselves():
    options = ReadOptions(separator="tab", missing=("-999",), day_first=True)
    assert ReadOptions(**json.loads(json.dumps(asdict(options)))) == options
    for bad in [{"encoding": "klingon"}, {"separator": "ab"}, {"decimal": ";"}]:
        with pytest.raises(InputError):
            ReadOptions(**bad)


@pytest.mark.parametrize("separator", [",", " "], ids=["fast reader", "row reader"])
@pytest.mark.parametrize("n_rows", [300, 3000])
def test_a_late_windows_character_is_never_misread(write, monkeypatch, separator, n_rows):
    monkeypatch.setattr(text, "HEAD_BYTES", 1000)
    monkeypatch.setattr(text, "BLOCK_BYTES", 2000)
    path = write(("town,y\n" + "Basel,1\n" * n_rows + "Zürich,0\n").replace(",", separator).encode("cp1252"))
    assert read_file(path, expect=["y"])["town"][-1].as_py() == "Zürich"
    with pytest.raises(InputError, match=r"read_options.*encoding"):
        read_file(path, ReadOptions(encoding="utf-8"), expect=["y"])


def test_rows_without_a_header_are_text_whatever_the_extension(tmp_path):
    path, source = tmp_path / "kidney.arff", {"target": "3", "options": ReadOptions(header=False)}
    path.write_bytes(b"48,?,ckd\r\n7,no,ckd,\r\n62,yes,notckd\r\n")
    with pytest.raises(InputError, match=r"header.*=False"):
        load_dataset(Source(str(path), "class"))
    assert load_dataset(Source(str(path), **source)).target.tolist() == ["ckd", "ckd", "notckd"]
    path.write_bytes(path.read_bytes() + b"75,,no,notckd\r\n")
    with pytest.raises(InputError, match="line 4: the row has 4 cells"):
        load_dataset(Source(str(path), **source))


def test_valid_utf8_is_never_taken_for_another_encoding(write):
    path = write(("name,y\n" + "郊讲帛辉,1\n" * 4 + "pc3,0\n" * 4).encode())
    assert read_file(path, expect=["y"])["name"][0].as_py() == "郊讲帛辉"
