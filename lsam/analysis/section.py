"""The parts of which every report is made, whether a terminal, a page or LaTeX shows it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lsam.terminal import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Draw = Callable[["Figure"], object]  # Sizes and fills a blank figure.


@dataclass(frozen=True)
class Section:
    """A titled part of a report: a paragraph, a table and a plot. Its text is never read as markup."""

    title: str
    text: str = ""
    header: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()
    draw: Draw | None = None  # A terminal leaves the plot out.
    name: str = ""  # Of its files, if it is exported.
    chapter: str = ""


@dataclass(frozen=True)
class Rounded:
    """A number that people see rounded, and that a CSV file gets whole."""

    value: float
    spec: str = ".3f"
    is_best: bool = False

    def __str__(self) -> str:
        return "" if math.isnan(self.value) else format(self.value, self.spec)


def is_figure(rows: Sequence[Sequence[object]]) -> list[bool]:
    """For each column, whether it holds figures alone, which are aligned to the right."""
    columns = zip(*rows, strict=True)
    return [all(str(cell).lstrip("+-<>")[:1] in "0123456789" for cell in column) for column in columns]


def p_value(value: float) -> Rounded:
    return Rounded(value, ".3f" if value >= 0.001 else ".0e")


def shortened(text: object, length: int) -> str:
    """The text as a plot's label: one line of at most `length` characters."""
    line = printable(text)
    return line if len(line) <= length else line[: length - 1] + "…"
