"""The README's examples run, on a smaller copy of the table that it suggests."""

import inspect
import re
import shlex
from pathlib import Path

import pandas as pd
import paper_page
import pytest
from clinic import make_clinic
from samples import setting

from lsam.study.file import Study, read_study
from ray_jobs.main import main

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)
    assert found
    return found


@pytest.fixture(autouse=True)
def clinic(tmp_path, monkeypatch):
    table = make_clinic(1200)[0]
    table[:800].to_csv(tmp_path / "visits.csv", index=False)
    table[800:].to_csv(tmp_path / "new_visits.csv", index=False)
    monkeypatch.chdir(tmp_path)


def test_the_commands_run():
    for line in "".join(blocks("README.md", "console")).splitlines():
        assert main(shlex.split(line.removeprefix("$ lsam "))) == 0
    assert len(pd.read_csv("risks.csv")) == 400
    exec("".join(blocks("docs/serving.md", "python")), names := {})
    assert 0 < names["risks"][1] < 0.5


def test_the_python_runs():
    names = {}
    exec("".join(blocks("README.md", "python")), names)
    assert 0 < names["risk"] < 1


def test_the_searches_are_accepted():
    Path("study.toml").write_text(*blocks("README.md", "toml"))
    commands = re.findall(r"`lsam ((?:tune|grid) [^`]+)`", (ROOT / "README.md").read_text())
    assert [main([*shlex.split(command), "--dry-run"]) for command in commands] == [0, 0]


def test_the_example_study_is_valid():
    Path("study.toml").write_text(blocks("docs/studies.md", "toml")[0])
    assert read_study(Path("study.toml")).search_space("lsam")["d_model"] == [64, 128]


@pytest.mark.parametrize(("page", "names"), [("model", setting().flat()), ("studies", Study.model_fields)])
def test_every_setting_and_key_is_documented(page, names):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    assert [name for name in names if not re.search(rf"`{name}[`.]", text)] == []


def test_the_tutorial_buys_most_of_the_accuracy_for_a_fraction_of_the_cost():
    exec("".join(blocks("docs/tutorial.md", "python")), names := {})
    assert names["spent"].max() <= 6 and names["spent"].mean() < 4
    assert names["model"].score(names["measured"], names["y_test"]) > 0.93


def test_the_reference_has_every_public_method_with_its_signature():
    text = (ROOT / "docs" / "api.md").read_text()
    exec(blocks("docs/api.md", "python3")[0], names := {})
    functions = [found for found in names.values() if inspect.isfunction(found)]
    for estimator in (names["LSAMClassifier"], names["LSAMRegressor"]):
        assert all(f"| `{name}` |" in text for name in estimator().get_params())
        methods = dict(inspect.getmembers(estimator, inspect.isfunction))
        functions += [found for name, found in methods.items() if not re.match("_|set_", name)]
    for function in (found for found in functions if found.__module__.startswith(("lsam", "ray_jobs"))):
        parameters = inspect.signature(function).parameters.values()
        bare = [part.replace(annotation=part.empty) for part in parameters if part.name != "self"]
        assert f"`{function.__name__}{inspect.Signature(bare)}`" in text


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.+)", page.read_text(), re.M)
        return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, path, anchor)


def test_the_papers_page_shows_the_stored_results():
    page = (ROOT / "docs" / "paper.md").read_text()
    assert "<!-- claims -->" in page and paper_page.rebuild(page)[0] == page
