import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from samples import run_here, write_table

from lsam.storage import Store
from lsam.study.file import Study
from lsam.study.grid import plan_grid
from lsam.study.records import Records
from lsam.study.results import Results
from ray_jobs.main import main

NASTY = "=<script>&_\\input{x}"
LINEAR = "sklearn.linear_model:LogisticRegression"  # It fails wherever gaps reach it.


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    tables = [
        {"path": write_table(folder / f"t{n}.csv", 80 + 20 * n, gaps=0.1 * (n > 3), seed=n)} for n in range(6)
    ]
    tables[0]["name"] = NASTY
    keys = {"missingness": ["none", "mnar"], "imputers": ["none", "simple"], "gap_rate": [0.2, 0.6]}
    keys |= {"methods": ["lightgbm-paper", LINEAR], "folds": 2, "trials": 0, "inner_folds": 1}
    run_here(plan_grid(Study.model_validate(keys | {"datasets": tables}), Path()), folder / "out")
    (folder / "out" / "results.csv").write_bytes(Results.read(Records(Store(str(folder / "out")))).to_csv())
    (folder / "theirs.csv").write_text(
        "dataset,missingness,imputer,method,accuracy\nt1,none,none,lightgbm,0.5"
    )
    assert main(["report", str(folder / "out"), "--published", str(folder / "theirs.csv")]) == 0
    return folder / "out"


def test_the_page_needs_nothing_else_and_keeps_names_as_text(finished):
    page = (finished / "report.html").read_text()
    assert "<svg" in page and "20 of 96 cells are missing" in page
    assert not re.search(r'<script|<link|<img|href="[^#]', page) and "=&lt;script&gt;" in page
    assert r"\textless{}script\textgreater{}\&\_\textbackslash{}input\{x\}" in (
        (finished / "report" / "complete-nll.tex").read_text()
    )
    assert (finished / "report" / "nll-by-rate.pdf").read_bytes().startswith(b"%PDF")


def test_the_files_hold_the_means_of_the_results_unrounded(finished):
    cells = pd.read_csv(finished / "results.csv").query("imputer == 'none' and method == 'lightgbm-paper'")
    means = cells.groupby(["gap_rate", "dataset"])["nll"].mean()
    change = pd.read_csv(finished / "report" / "mnar-0.6-0.4-nll-change.csv", index_col=0)["lightgbm-paper"]
    assert change.index[0] == f"'{NASTY}"
    assert change.to_dict() == pytest.approx((means[0.6] - means[0]).dropna().to_dict())
    curve = pd.read_csv(finished / "report" / "nll-by-rate.csv", index_col="rate")["lightgbm-paper"]
    assert curve[0.2] == pytest.approx(means[0.2].prod() ** (1 / 4)) and list(curve.index) == [0, 0.2, 0.6]
    assert len(pd.read_csv(finished / "report" / "incomplete-nll.csv")) == 2


def test_failures_costs_traits_and_published_figures_are_reported(finished):
    failures, cost, beside, traits = (
        pd.read_csv(finished / "report" / f"{name}.csv")
        for name in ("failures", "cost", "published", "meta-added")
    )
    assert len(failures) == 20 and failures["error"].str.contains("NaN").all()
    assert dict(zip(cost["what"], cost["count"], strict=True)) == {
        "lightgbm-paper": 48,
        LINEAR: 28,
        "simple": 20,
    }
    assert beside["difference"].item() == pytest.approx(beside["accuracy"].item() - 0.5)
    assert "features per row" in set(traits["trait"])


def test_a_file_of_results_saved_by_a_spreadsheet_replaces_a_report_and_nothing_else(finished, tmp_path):
    shutil.copytree(finished, out := tmp_path / "out")
    (out / "report" / "mine.txt").write_text("mine")
    cells = pd.read_csv(out / "results.csv").query("missingness == 'none'").drop(columns="accuracy")
    cells.to_csv(tmp_path / "saved.csv", sep=";", decimal=",", encoding="utf-8-sig", index=False)
    assert main(["report", str(tmp_path / "saved.csv"), "--out", str(out)]) == 0
    ranks = [pd.read_csv(folder / "report" / "complete-nll-ranks.csv") for folder in (out, finished)]
    pd.testing.assert_frame_equal(*ranks)
    assert (out / "report" / "mine.txt").exists() and not (out / "report" / "cost.csv").exists()
    (out / "report" / "mine.txt").rename(out / "report" / "cost.csv")
    assert main(["report", str(out)]) == 1 and (out / "report" / "cost.csv").read_text() == "mine"


@pytest.mark.parametrize("name", ["report.html", "report/wins.csv"])
def test_someone_elses_report_is_kept(finished, tmp_path, capsys, name):
    Store(str(tmp_path)).write(name, b"mine")
    assert main(["report", str(finished), "--out", str(tmp_path)]) == 1
    assert "holds something else" in capsys.readouterr().err and (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "holds no study"),
        ("dataset,missingness,imputer,method,nll\nt,none,,m,1\n,,,,", "row 1 lacks one of"),
        ("a,b\n1,2", "needs rows with dataset"),
        ("dataset,missingness,imputer,method,nll\nt,none,none,m,high", "must hold numbers"),
        ("dataset,missingness,imputer,method,nll\nt,none,none,m,1\nt,none,none,m,2", "row 2 repeats"),
    ],
)
def test_bad_results_get_one_line(tmp_path, capsys, text, message):
    if text:
        (tmp_path / "results").write_text(text)
    assert main(["report", str(tmp_path / "results"), "--out", str(tmp_path / "out")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "out").exists()
