"""Write a report into a store: one page, and beside it each table as CSV and LaTeX, and each figure."""

import io
import re
from collections.abc import Sequence

import pyarrow as pa

from lsam import storage
from lsam.analysis.page import is_page, render_figure, render_page
from lsam.analysis.section import Rounded, Section, is_figure
from lsam.errors import InputError
from lsam.files.output import write_csv
from lsam.storage import Store
from lsam.terminal import printable

FORMAT, VERSION = "lsam-report", 1
INDEX = "index.json"  # Lists the files that a report wrote: the only ones that the next may replace.
LATEX = str.maketrans(
    {mark: "\\" + mark for mark in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}"}
)


def check_report(store: Store, name: str) -> list[str]:
    """The files of the report already in the store. A page or folder that is no report's is refused."""
    if store.is_file():
        raise InputError(f"{store} is a file; name a folder.")
    if (page := store.read(f"{name}.html")) and not is_page(page):
        raise InputError(f"{store}/{name}.html holds something else; choose another folder.")
    if (index := store.read(f"{name}/{INDEX}")) is None:
        if store.sizes(name):
            raise InputError(f"{store}/{name} holds something else; choose another folder.")
        return []
    return storage.from_json(index, FORMAT, VERSION, f"{store}/{name}/{INDEX}")["files"]


def write_report(
    store: Store, name: str, title: str, sections: Sequence[Section], notes: Sequence[str]
) -> None:
    earlier, files, svgs = check_report(store, name), dict[str, bytes](), []
    for index, section in enumerate(sections):
        stem = re.sub(r"[^\w.-]+", "_", section.name).lstrip(".")[:100]
        figure = render_figure(section.draw, str(index), ("svg", "pdf")) if section.draw else {}
        svgs.append(figure.get("svg", b""))
        tables = {"csv": _csv(section), "tex": _latex(section)} if section.rows else {}
        files |= {f"{stem}.{suffix}": contents for suffix, contents in (tables | figure).items()}

    present = set(store.sizes(name))
    if foreign := sorted(present.intersection(files).difference(earlier)):
        raise InputError(f"{store}/{name}/{foreign[0]} is no report's; move it, or choose another folder.")
    for stale in present.intersection(earlier).difference(files):
        store.delete(f"{name}/{stale}")
    store.write(f"{name}/{INDEX}", storage.to_json(FORMAT, VERSION, {"files": list(files)}))
    for file, contents in files.items():
        store.write(f"{name}/{file}", contents)
    store.write(f"{name}.html", render_page(title, sections, svgs, notes))


def _csv(section: Section) -> bytes:
    def whole(cell: object) -> str:
        return repr(float(cell.value)) if isinstance(cell, Rounded) and str(cell) else str(cell)

    file, columns = io.BytesIO(), zip(*section.rows, strict=True)
    write_csv([pa.table([list(map(whole, column)) for column in columns], names=list(section.header))], file)
    return file.getvalue()


def _latex(section: Section) -> bytes:
    """The section's table as a LaTeX tabular for the booktabs package."""

    def line(cells: Sequence[object]) -> str:
        texts = [(printable(cell).translate(LATEX), getattr(cell, "is_best", False)) for cell in cells]
        return " & ".join(rf"\textbf{{{text}}}" if is_best else text for text, is_best in texts) + r" \\"

    alignment = "".join("r" if figures else "l" for figures in is_figure(section.rows))
    body = [r"\toprule", line(section.header), r"\midrule", *map(line, section.rows), r"\bottomrule"]
    return "\n".join([rf"\begin{{tabular}}{{{alignment}}}", *body, r"\end{tabular}", ""]).encode()
