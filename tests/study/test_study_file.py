from pathlib import Path

import pytest
from samples import write_table

from lsam.study.file import read_study
from lsam.study.grid import plan_grid
from ray_jobs.main import main


@pytest.fixture
def study(tmp_path):
    write_table(tmp_path / "complete.csv")
    write_table(tmp_path / "gappy.csv", gaps=0.2)

    def write(text):
        (tmp_path / "study.toml").write_text(text)
        return tmp_path / "study.toml"

    return write


FULL = """
datasets = ["complete.csv", { path = "gappy.csv", target = "TARGET" }]
missingness = ["none", "mcar", "mar", "mnar"]
imputers = ["none", "simple", "iterative", "miceforest"]
folds = 4
trials = 20
"""


def test_a_complete_table_has_13_conditions_and_an_incomplete_one_4(study, tmp_path):
    plan = plan_grid(read_study(study(FULL)), tmp_path)
    for name, n_conditions in (("complete", 13), ("gappy", 4)):
        assert sum(cell.labels["dataset"] == name for cell in plan.refits) == n_conditions * 4 * 2
    assert len(plan.searches) == 2 * 4 * 2
    assert all(cell.search.fold.index == cell.fold.index for cell in plan.refits)


def test_each_condition_can_have_its_own_search(study, tmp_path):
    plan = plan_grid(read_study(study(FULL + "search_each_condition = true")), tmp_path)
    assert len(plan.searches) == len(plan.refits)


def test_a_dry_run_counts_the_work_and_writes_nothing(study, tmp_path, capsys):
    assert main(["grid", str(study(FULL)), "--out", str(tmp_path / "out"), "--dry-run"]) == 0
    assert "320 trials and 136 cells" in capsys.readouterr().out
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('datasets = ["complete.csv"]\ntrails = 3', "unknown key 'trails'; did you mean 'trials'?"),
        ('dataset = ["complete.csv"]', "did you mean 'datasets'?"),
        ('datasets = [{ path = "complete.csv", traget = "a" }]', "did you mean 'target'?"),
        ("folds = 3", "'datasets' is missing"),
        ('datasets = ["absent.csv"]', "absent.csv does not exist"),
        ('datasets = [{ path = "complete.csv", target = "died" }]', "died"),
        ('datasets = ["complete.csv", "complete.csv"]', "Two tables are called"),
        ('datasets = ["complete.csv"]\nfolds = 1', "folds: Input should be greater"),
        ('datasets = ["complete.csv"]\nfolds = 500', "200 folds only"),
        ('datasets = ["complete.csv"]\nmissingness = ["random"]', "'random'"),
        ('datasets = ["complete.csv"]\nimputers = ["mean"]', "Unknown imputer 'mean'"),
        ('datasets = ["complete.csv"]\nmethods = ["xgboost"]', "Unknown method 'xgboost'"),
        ('datasets = ["complete.csv"]\nmethods = ["nowhere:make"]', "cannot be imported"),
        ('datasets = ["complete.csv"]\n[settings.lsam]\nrate = 1', "Unknown setting 'rate'"),
        ('datasets = ["complete.csv"]\n[space.lightgbm]\nleaves = [3]', "Unknown setting 'leaves'"),
        ('datasets = ["complete.csv"]\n[space.lsam]\ngain = { low = 3, high = 1 }', "low <= high"),
        ('datasets = ["complete.csv"]\n[space.lsam]\ndrop_prior = [1.5]', "below 1"),
        ('datasets = ["complete.csv"]\nsettings.lightgbm.rounds = "9"', "must be of type int"),
        ('datasets = ["complete.csv"]\nspace.lightgbm.num_leaves = [1]', "must be at least 2"),
        ('datasets = ["complete.csv"]\nimputers = ["sklearn.svm:SVC"]', "no transform method"),
        ('datasets = ["complete.csv"]\nmethods = ["builtins:dict"]', "no fit method"),
        ('datasets = ["complete.csv"]\nmissingness = ["math:pi"]', "a class or a function"),
        ('datasets = ["complete.csv"]\ngap_rate = [0.2, 0.2]', "gap_rate names something twice"),
        ('datasets = ["complete.csv"]\ngap_rate = 40', "less than or equal to 1"),
        ("datasets = [", "not valid TOML"),
    ],
)
def test_a_bad_study_gets_one_line_before_any_work(study, tmp_path, capsys, text, message):
    assert main(["grid", str(study(text)), "--out", str(tmp_path / "out")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["results.csv", "study.json"])
def test_someone_elses_file_is_never_replaced(study, tmp_path, capsys, name):
    (tmp_path / name).write_text("mine")
    (tmp_path / "folds").mkdir()
    assert main(["grid", str(study(FULL)), "--out", str(tmp_path)]) == 1
    assert name in capsys.readouterr().err
    assert (tmp_path / name).read_text() == "mine"


def test_an_address_with_credentials_is_refused_and_not_repeated(study, capsys):
    assert main(["grid", str(study(FULL)), "--out", "s3://key:hunter2/x+y@bucket/run"]) == 1
    error = capsys.readouterr().err
    assert "credentials" in error and "hunter2" not in error


def test_results_are_never_left_in_a_jobs_working_directory(study, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    assert main(["grid", str(study(FULL)), "--out", str(tmp_path / "runtime_resources" / "out")]) == 1
    assert "which Ray deletes" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "n_cells"), [("paper", (13 + 4) * 8 * 2), ("modern", (16 + 5) * 4 * 2)])
def test_the_papers_studies_read_a_folder_and_say_what_it_lacks(tmp_path, capsys, name, n_cells):
    path = Path(__file__).parents[2] / "cluster" / "studies" / f"{name}.toml"
    files = (path, path.with_stem("search"))
    listed = [[entry.path for entry in read_study(file).datasets] for file in files]
    assert listed[0] == listed[1] and len(set(listed[0])) == 29

    write_table(tmp_path / "spambase.csv")
    write_table(tmp_path / "473.csv", gaps=0.2)
    assert (
        main(["grid", str(path), "--tables", str(tmp_path), "--out", str(tmp_path / "o"), "--dry-run"]) == 0
    )
    printed = capsys.readouterr()
    assert f"{n_cells} cells" in printed.out and "qsar-biodeg" in printed.err


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        (["--set", "trials=0", "--set", "max_folds=1", "--only", "gappy"], 0, "0 trials and 8 cells"),
        (["--set", "gap_rate=[0.1, 0.5]", "--set", "repeats=2", "--only", "complete"], 0, "400 cells"),
        (["--set", "settings.lightgbm.rounds=5", "--set", 'methods=["lsam"]'], 0, "68 cells"),
        (["--set", "trails=0"], 1, "did you mean 'trials'"),
        (["--set", "corrupt=train"], 1, "is not TOML"),
        (["--only", "other"], 1, "no table called 'other'"),
        (["--tables", "nowhere"], 1, "is not a folder"),
    ],
)
def test_the_command_line_changes_a_study(study, tmp_path, capsys, options, code, message):
    assert main(["grid", str(study(FULL)), "--out", str(tmp_path / "out"), "--dry-run", *options]) == code
    assert message in "".join(capsys.readouterr())
