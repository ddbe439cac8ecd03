"""Options that several commands share."""

import argparse
import csv
import re
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from lsam.data.options import ReadOptions
from lsam.errors import InputError

PRESET_HELP = "default; best, a larger blend in up to five times as long; or paper, the published network"
RESUMABLE_HELP = "a folder or s3:// address; a rerun resumes"
FORMATS = "CSV, TSV, Parquet, Arrow, xlsx or ARFF"


def add_source_options(parser: argparse.ArgumentParser) -> None:
    """Add the arguments for a labelled table: its location, its columns' roles, and how to read it."""
    parser.add_argument("data", metavar="DATA", help=f"a file ({FORMATS}), sklearn:NAME or openml:ID")
    add = parser.add_argument_group("columns").add_argument
    add("--target", metavar="COLUMN", help="the column to predict")
    add("--task", choices=["classification", "regression"], help="default: by the target's values")
    add("--groups", metavar="COLUMN", help="rows that share this value, as a patient's do, are never split")
    add("--no-groups", dest="groups", action="store_false", default=None, help="split even copies and ids")
    add("--time", metavar="COLUMN", help="validate only on rows later than those trained on")
    add("--weight", metavar="COLUMN", help="how much each row counts")
    add("--keep-extremes", action="store_true", default=None, help="even outcomes that look like errors")
    for flag, what in (("--drop", "columns to leave out"), ("--categorical", "columns that hold codes")):
        add(flag, metavar="COL,COL", action="extend", type=column_list, default=[], help=what)
    add_read_options(parser)


def add_model_and_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the folder of a saved model")
    parser.add_argument("data", metavar="DATA", help=f"a file ({FORMATS}) with the model's features")


def add_label_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("columns (by default, as in training)").add_argument
    add("--target", metavar="COLUMN", help="the column of true labels")
    add("--groups", metavar="COLUMN", help="rows that share this value are resampled together")
    add("--weight", metavar="COLUMN", help="how much each row counts")
    add("--positive", metavar="LABEL", help="the class of interest (default: 1, true or yes, else the rarer)")


def add_blind_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--blind", action="store_true", help="let it mean nothing which values were measured")


def add_purchase_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what measurements cost (by default, 1 each)").add_argument
    add(
        "--cost",
        metavar="NAME=COST",
        type=assignment,
        action="append",
        help="of a column or panel; repeatable",
    )
    add(
        "--panel",
        metavar="NAME=COL,COL",
        type=assignment,
        action="append",
        help="bought together; repeatable",
    )


def given_panels(args: argparse.Namespace) -> dict[str, list[str]]:
    panels = {name: column_list(columns) for name, columns in args.panel or ()}
    if len(panels) < len(args.panel or ()):
        raise InputError("Two panels have the same name; rename one.")
    return panels


def given_costs(args: argparse.Namespace) -> dict[str, Any]:
    """A cost that is no number stays text, which the library refuses by name."""
    return {
        name: float(cost) if re.fullmatch(r"\d*\.?\d+([eE][+-]?\d+)?", cost) else cost
        for name, cost in args.cost or ()
    }


def add_read_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading the file (by default, as its contents show)").add_argument
    add("--encoding", metavar="NAME", help="such as utf-8 or cp1252")
    add("--separator", metavar="CHAR", help="one character, 'tab' or 'space'")
    add("--no-header", dest="header", action="store_false", default=None, help="name the columns 1, 2, ...")
    add("--header", action="store_true", default=None, help="it has one, though training's file had none")
    add("--missing", metavar="CODE", action="append", help="another code for a gap, such as -999; repeatable")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--decimal", metavar="MARK", help="'.' or ',', for cells such as 1,234")
    add("--day-first", action="store_true", default=None, help="01/02/2024 is in February")
    add("--month-first", dest="day_first", action="store_false", default=None, help="it is in January")


def read_flags(args: argparse.Namespace) -> list[str]:
    """The reading options that were given, to repeat in a command that a note suggests."""
    given = [(name, getattr(args, name)) for name in ("encoding", "separator", "sheet", "decimal")]
    given += [("missing", code) for code in args.missing or ()]
    switches = {
        "--header": args.header,
        "--no-header": args.header is False,
        "--day-first": args.day_first,
        "--month-first": args.day_first is False,
    }
    return [f"--{name}={value}" for name, value in given if value is not None] + [
        flag for flag, on in switches.items() if on
    ]


def given_options(args: argparse.Namespace) -> dict[str, Any]:
    """The fields of `ReadOptions` that flags gave."""
    flags = {field.name: getattr(args, field.name, None) for field in fields(ReadOptions)}
    return {name: value for name, value in flags.items() if value is not None}


def column_list(text: str) -> list[str]:
    """Names between commas. As in a CSV file, double quotes protect a name that holds a comma."""
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True)) if name.strip()]


def assignment(text: str) -> tuple[str, str]:
    """An argparse type for NAME=VALUE."""
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"must have the form NAME=VALUE, not {text!r}")
    return name.strip(), value


def at_least(minimum: int, most: int = 2**63 - 1) -> Callable[[str], int]:
    """An argparse type for whole numbers."""

    def whole_number(text: str) -> int:
        if not (text.isdecimal() and int(text) >= minimum):
            raise argparse.ArgumentTypeError(f"must be a whole number of at least {minimum}, not {text!r}")
        if int(text) > most:
            raise argparse.ArgumentTypeError(f"the limit is {most:,}, not {text}")
        return int(text)

    return whole_number


def share(text: str) -> float:
    """An argparse type for probabilities."""
    if not (re.fullmatch(r"0?\.\d+", text) and float(text)):
        raise argparse.ArgumentTypeError(f"must be above 0 and below 1, such as 0.9, not {text!r}")
    return float(text)


def seconds(text: str) -> float:
    """An argparse type for a length of time."""
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)([smh]?)", text)):
        raise argparse.ArgumentTypeError(f"must be like 90s, 15m or 2h, not {text!r}")
    return float(match[1]) * {"": 1, "s": 1, "m": 60, "h": 3600}[match[2]]
