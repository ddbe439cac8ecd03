"""The parser, and how every command reports notes and failures."""

import argparse
import gc
import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lsam.cli.commands import (
    Commands,
    add_adapt,
    add_evaluate,
    add_explain,
    add_export,
    add_fit,
    add_predict,
    add_study_commands,
)
from lsam.cli.signals import interrupted_status, signals_as_interrupts
from lsam.errors import InputError
from lsam.terminal import printable

PIPE_CLOSED = 141  # What a shell reports for SIGPIPE.
# The library names a Python argument in backticks. Quoted text is the user's, and is passed over.
ARGUMENT = re.compile(r"""(?<!\w)(?:'[^']*'|"[^"]*")|`(?:read_options\[')?(\w+)(?:'\])?(?:=False)?`""")
NAMES: tuple[str, ...] = (
    "task",
    "preset",
    "settings",
    "categorical",
    "encoding",
    "separator",
    "sheet",
    "missing",
    "decimal",
)
NAMES += ("search", "trial")
FLAGS = {name: f"--{name}" for name in NAMES}
FLAGS |= {
    "y": "--target",
    "header": "--no-header",
    "groups": "--no-groups",
    "day_first": "--day-first or --month-first",
}
FLAGS["keep_extremes"] = "--keep-extremes"
STUDY_KEYS = {name: f"the key {name}" for name in FLAGS} | {"y": "the key target", "header": "header = false"}
STUDY_KEYS["groups"] = "groups = false"


def build_parser() -> tuple[argparse.ArgumentParser, Commands]:
    """The parser and its commands. Each command has a `handler`, which may return an exit status."""
    parser = argparse.ArgumentParser(
        prog="lsam",
        description="Predict from tables with missing values, without imputation.",
        epilog="Run 'lsam COMMAND --help' for a command's options.",
    )
    parser.set_defaults(spelling=FLAGS)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for add in (add_fit, add_predict, add_adapt, add_evaluate, add_explain, add_export, add_study_commands):
        add(commands)
    return parser, commands


def run(parser: argparse.ArgumentParser, argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default the process's own, and return its exit status."""
    args = parser.parse_args(argv)
    gc.set_threshold(50_000)  # By default, collecting during JAX's import takes a tenth of a short run.
    try:
        # The notes are kept so that an HTML page can repeat them.
        with signals_as_interrupts(), _notes_to_stderr(args.spelling) as args.notes:
            code = args.handler(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return interrupted_status()
    except MemoryError:
        print(
            "lsam: error: This needs more memory than there is; use a smaller table or network.",
            file=sys.stderr,
        )
        return 1
    except BrokenPipeError:
        # Python flushes again as it exits, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except (InputError, OSError) as error:
        print(f"lsam: error: {_spelled(error, args.spelling)}", file=sys.stderr)
        return 1
    return code or 0


def _spelled(message: object, spelling: dict[str, str]) -> str:
    """A message of the library as one line, with this command's names for the Python arguments."""
    return ARGUMENT.sub(lambda match: spelling.get(match[1], match[0]), printable(message))


class _Notes(logging.Handler):
    """Prints each note once. It looks up `sys.stderr` every time, since a progress bar redirects it."""

    def __init__(self, spelling: dict[str, str]) -> None:
        super().__init__()
        self.spelling, self.said = spelling, list[str]()

    def emit(self, record: logging.LogRecord) -> None:
        if (note := _spelled(record.getMessage(), self.spelling)) not in self.said:
            self.said.append(note)
            print(f"note: {note}", file=sys.stderr)


@contextmanager
def _notes_to_stderr(spelling: dict[str, str]) -> Iterator[list[str]]:
    logger, handler = logging.getLogger("lsam"), _Notes(spelling)
    level, propagate = logger.level, logger.propagate
    logger.setLevel(logging.INFO)
    logger.propagate = False  # A library may give the root logger a handler, which would repeat every note.
    logger.addHandler(handler)
    try:
        yield handler.said
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
