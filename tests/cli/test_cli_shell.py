"""What all commands share: notes, failures, options, tables and pages."""

import io
import logging
import subprocess
import sys

import pandas as pd
import pytest
from samples import make_schema

from lsam.analysis.page import write_page
from lsam.analysis.section import Section
from lsam.cli.display import print_schema, print_table
from lsam.cli.fit import source_from
from lsam.cli.main import build_parser, run
from lsam.data.options import ReadOptions
from lsam.errors import InputError
from lsam.terminal import progress_bar


def run_handler(handler):
    parser, commands = build_parser()
    commands.add_parser("extra").set_defaults(handler=handler)
    return run(parser, ["extra"])


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "ray_jobs.main", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}

    assert all(command in done.stdout for command in ("fit", "predict", "evaluate", "explain"))
    assert "argparse" in imported
    assert imported.isdisjoint({"jax", "ray", "pandas", "numpy", "pyarrow", "rich", "matplotlib"})


@pytest.mark.parametrize("command", ["fit", "predict", "evaluate", "explain"])
def test_each_command_has_help_with_an_example(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        run(build_parser()[0], [command, "--help"])
    assert f"example: lsam {command}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("error", "status", "said"),
    [
        (InputError("Two\nlines\x1b[0m"), 1, "lsam: error: Two lines\\x1b[0m\n"),
        (OSError("Disk full"), 1, "lsam: error: Disk full\n"),
        (KeyboardInterrupt(), 130, ""),
    ],
)
def test_a_failure_is_at_most_one_line(error, status, said, capsys):
    def fail(args):
        raise error

    assert run_handler(fail) == status
    assert capsys.readouterr().err == said


def test_a_closed_pipe_ends_a_command_quietly():
    script = """if True:
        from lsam.cli.main import build_parser, run
        parser, commands = build_parser()
        commands.add_parser("talk").set_defaults(handler=lambda args: print("word\\n" * 10**6))
        raise SystemExit(run(parser, ["talk"]))"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=-1, stderr=-1) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_note_is_said_once_and_does_not_reach_the_root_logger(capsys, caplog):
    def note(args):
        for _ in range(2):
            logging.getLogger("lsam.data").warning("Mind the gap.")
        return 3

    assert run_handler(note) == 3
    assert capsys.readouterr().err == "note: Mind the gap.\n"
    assert not caplog.records
    assert logging.getLogger("lsam").propagate


def test_flags_become_a_source():
    flags = ["--missing", "-999", "--missing", "x", "--month-first", "--no-header", "--separator", "tab"]
    columns = ["--drop", 'a, "b, c"', "--drop", "d"]
    source = source_from(build_parser()[0].parse_args(["fit", "t.csv", "--out", "m", *flags, *columns]))

    assert source.drop == ("a", "b, c", "d")
    assert source.options == ReadOptions(missing=("-999", "x"), day_first=False, header=False, separator="\t")


def test_a_piped_table_keeps_text_whole_and_inert(capsys):
    print_table("[bold]title", ["[/name]"], [["[red]x :smile: \x1b[2J"], ["word " * 60 + "end"]])
    out = capsys.readouterr().out

    assert all(text in out for text in ("[bold]title", "[/name]", "[red]x :smile: \\x1b[2J", "word " * 60))


def test_the_bar_shows_on_a_terminal_only(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    for is_terminal in (False, True):
        monkeypatch.setattr(sys, "stderr", stderr := io.StringIO())
        stderr.isatty = is_terminal.__bool__
        with progress_bar("[b]Training") as update:
            update(0.5, "half")
        assert ("[b]Training" in stderr.getvalue()) == is_terminal


def test_the_summary_of_a_wide_table_is_short_and_shows_the_odd_column(capsys):
    X = pd.DataFrame({f"gene{at}": [1.0, 2.0] for at in range(300)} | {"site": ["a", "b"]})
    print_schema(make_schema(X, [0, 1]))
    out = capsys.readouterr().out

    assert len(out.splitlines()) < 60
    assert all(text in out for text in ("number 300, category 1", "site", "and 251 more"))


def test_a_page_shows_markup_and_mathtext_as_text(tmp_path):
    name = "<script>$\\nonsense$</script>"
    section = Section(name, name, [name], [[name]], lambda figure: figure.subplots().set_title(name))
    write_page(tmp_path / "page.html", name, [section], [name])
    page = (tmp_path / "page.html").read_text("utf-8")

    assert "<script" not in page
    assert page.count("&lt;script&gt;$\\nonsense$&lt;/script&gt;") >= 8
    assert not any(link in page for link in ("src=", 'href="http', "@import", "url(http"))
