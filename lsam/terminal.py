"""Progress bars, and users' text in a form that a terminal shows as it is."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


class Update(Protocol):
    def __call__(self, share_done: float, text: str = "") -> None: ...


def printable(text: object) -> str:
    """The text as one line, with control characters spelled out."""
    line = " ".join(str(text).split())
    return line if line.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


@contextmanager
def progress_bar(description: str, *, shown: bool | None = None) -> Iterator[Update]:
    """A bar on standard error or in a notebook.

    By default it is shown only on a terminal, and then erased.
    """
    if not (sys.stderr.isatty() if shown is None else shown):
        yield lambda share_done, text="": None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[text]}", markup=False),
        console=Console(stderr=True),
        transient=shown is None,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        # Without a total the bar pulses, which it does until some share is done.
        task = bar.add_task(printable(description), total=None, text="")
        yield lambda share_done, text="": bar.update(
            task, completed=share_done, total=1 if share_done else None, text=printable(text)
        )
