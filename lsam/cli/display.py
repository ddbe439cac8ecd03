"""Progress bars and tables for a terminal. Markup and control characters in users' text have no effect."""

import math
import sys
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TextIO

from lsam.analysis.section import Section, is_figure
from lsam.data.schema import Schema
from lsam.terminal import printable

SCORE_NAMES = {
    "nll": "log-loss",
    "accuracy": "accuracy",
    "brier": "Brier",
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
}
SCHEMA_ROWS = SECTION_ROWS = 50
TEXT_WIDTH = 100
UNLIMITED = 10**6  # Characters in a line of a file or pipe.


def number(value: float) -> str:
    """The value to four significant digits, or as a whole number from 1,000 up."""
    return "-" if math.isnan(value) else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:z#.4g}"


def percent(share: float) -> str:
    return "-" if math.isnan(share) else f"{share:z.{2 if share < 0.01 or share > 0.99 else 1}%}"


def interval(low: float, high: float, show: Callable[[float], str] = number) -> str:
    return "-" if math.isnan(low) else f"{show(low)} to {show(high)}"


def print_table(
    title: str,
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    file: TextIO | None = None,
    *,
    text: str = "",
) -> None:
    """Print to `file`, by default standard output, with `text` as a paragraph under the title."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    file, cells = file or sys.stdout, [[printable(cell) for cell in row] for row in rows]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for at, (name, figures) in enumerate(zip(map(printable, header), is_figure(cells), strict=False)):
        # On a narrow terminal, headers and names wrap and figures do not.
        width = max(map(len, [*name.split(), *(row[at] for row in cells)]))
        most = width if figures and file.isatty() else None
        table.add_column(Text(name), justify="right" if figures else "left", overflow="fold", max_width=most)
    for row in cells:
        table.add_row(*map(Text, row))
    console = Console(file=file, width=None if file.isatty() else UNLIMITED)
    lines = map(Text, textwrap.wrap(printable(text), min(console.width, TEXT_WIDTH), break_on_hyphens=False))
    with console.capture() as captured:  # Rich would itself exit on a closed pipe.
        console.print(Text(printable(title), style="bold"), *lines, *[table] * bool(cells), sep="\n")
    file.writelines(line.rstrip() + "\n" for line in [*captured.get().splitlines(), ""])


def print_sections(sections: Sequence[Section]) -> None:
    for section in sections:
        text, rest = section.text, len(section.rows) - SECTION_ROWS
        if rest > 0:
            text += f" {rest:,} more rows are on the page that --out writes."
        print_table(section.title, section.header, section.rows[:SECTION_ROWS], text=text)


def print_schema(schema: Schema, file: TextIO | None = None) -> None:
    """Print how each column was read. A wide table shows its rarest kinds, the likeliest to be misread."""
    columns = schema.describe()
    kinds = Counter(kind for _, kind, _, _ in columns)
    shown = set(sorted(columns, key=lambda column: kinds[column[1]])[:SCHEMA_ROWS])
    rows = [(c[0], c[1], f"{c[3]:.0%}", c[2]) for c in columns if c in shown]
    if len(columns) > len(rows):
        rows.append((f"and {len(columns) - len(rows):,} more", "", "", "all are in the model's model.json"))
    counts = ", ".join(f"{kind} {count:,}" for kind, count in kinds.most_common())
    print_table(f"How the columns were read ({counts})", ["column", "kind", "missing", "detail"], rows, file)
