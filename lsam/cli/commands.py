"""The help and arguments of each command. The code that runs a command is in the module of its name."""

import argparse
import json
import pkgutil
from contextlib import suppress
from typing import Any

from lsam.cli import options
from lsam.cli.options import PRESET_HELP, RESUMABLE_HELP, assignment, at_least
from lsam.config import MAX_MEMBERS, MAX_REPEATS

type Commands = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_command(
    commands: Commands, handler: str, summary: str, *, suffix: str = "", **texts: Any
) -> argparse.ArgumentParser:
    """Add the command named after the function in `handler`, a module:function that is imported on use.

    Unless `texts` has a description, it is the summary as a sentence that ends with `suffix`.
    """
    texts.setdefault("description", f"{summary[0].upper()}{summary[1:]}{suffix}.")
    parser = commands.add_parser(handler.partition(":")[2], help=summary, **texts)
    parser.set_defaults(handler=lambda args: pkgutil.resolve_name(handler)(args))
    return parser


def add_fit(commands: Commands) -> None:
    parser = add_command(
        commands,
        "lsam.cli.fit:fit",
        "train a model on a table",
        description="Train a calibrated model on a table, gaps and all, and save it as a folder.",
        epilog="example: lsam fit visits.csv --target died --groups patient --out model",
    )
    options.add_source_options(parser)
    parser.add_argument("--out", metavar="MODEL", required=True, help="a new folder, or a model to replace")
    add = parser.add_argument_group("training").add_argument
    add("--preset", metavar="NAME", default="default", help=PRESET_HELP)
    add("--settings", metavar="PATH", help="the --out of 'lsam tune' or 'lsam grid', or a settings.json")
    add(
        "--search", metavar="N", type=at_least(0), help="which of its searches, as 'lsam status' numbers them"
    )
    add("--trial", metavar="N", type=at_least(0), help="this trial of the search, in place of its winner")
    set_help = "change a setting, as in steps=600; repeatable"
    add("--set", metavar="NAME=VALUE", action="append", type=_setting, default=[], help=set_help)
    add("--seed", type=at_least(0), default=0, help="fixes splits, weights and dropout (default: 0)")
    add("--folds", type=at_least(1, MAX_MEMBERS), help="members per setting (default: 7; fewer if large)")
    add("--checkpoint-every", metavar="TIME", type=options.seconds, default=5.0, help="default: %(default)gs")


def add_predict(commands: Commands) -> None:
    parser = add_command(
        commands,
        "lsam.cli.predict:predict",
        "predict each row of a table, as CSV",
        description="Write one line of CSV for each row of DATA, in order: the predicted class and each "
        "class's probability, or the predicted number. Columns are found by name, and gaps are welcome.",
        epilog="example: lsam predict model new.csv --id patient --out risks.csv",
    )
    options.add_model_and_data(parser)
    parser.add_argument("--out", metavar="FILE", help="default: standard output")
    parser.add_argument("--id", metavar="COLUMN", help="a column to copy to the output")
    options.add_blind_option(parser)
    add = parser.add_argument_group("more for each row").add_argument
    add(
        "--threshold",
        metavar="P",
        type=options.share,
        help="predict the positive class from this probability",
    )
    add(
        "--coverage", metavar="P", type=options.share, help="add an interval or a set of classes, such as 0.9"
    )
    add("--reasons", metavar="N", type=at_least(1), help="add the N largest contributions")
    add("--next", metavar="N", type=at_least(1), help="add the N measurements most worth taking")
    add("--positive", metavar="LABEL", help="the class of interest (default: 1, true or yes, else the rarer)")
    options.add_purchase_options(parser)
    options.add_read_options(parser)


def add_adapt(commands: Commands) -> None:
    parser = add_command(
        commands,
        "lsam.cli.adapt:adapt",
        "copy a model for a site that measures other things",
        description="Find the columns whose rate of gaps in DATA is not training's, and save a copy of the "
        "model that reads no meaning into whether those were measured. DATA needs no labels.",
        epilog="example: lsam adapt model new_site.csv --out site_model",
    )
    options.add_model_and_data(parser)
    parser.add_argument("--out", metavar="MODEL", required=True, help="a new folder, or a model to replace")
    parser.add_argument("--id", metavar="COLUMN", help="a column that is no feature")
    options.add_read_options(parser)


def add_evaluate(commands: Commands) -> None:
    parser = add_command(
        commands,
        "lsam.cli.evaluate:evaluate",
        "score a model on labelled rows that it has not seen",
        description="Score a model on new labelled rows, with 95% intervals, its calibration, decisions by "
        "threshold, its loss as measurements are added, its scores by "
        "share of missing cells, and the columns whose missing rate has moved since training.",
        epilog="example: lsam evaluate model test.csv --out evaluation.html",
    )
    options.add_model_and_data(parser)
    parser.add_argument("--out", metavar="PAGE.html", help="also write a page with plots")
    parser.add_argument("--json", action="store_true", help="print JSON in place of tables")
    parser.add_argument("--by", metavar="COLUMN", help="also score each subgroup of this column")
    options.add_purchase_options(parser)
    options.add_label_options(parser)
    options.add_read_options(parser)


def add_explain(commands: Commands) -> None:
    parser = add_command(
        commands,
        "lsam.cli.explain:explain",
        "show which features matter, overall or for one row",
        description="Show how much the loss on DATA rises when each feature or panel is hidden. With --row "
        "or --id, which need no labels, show what each of one row's values contributed to its prediction, "
        "and which feature is most worth measuring next.",
        epilog="example: lsam explain model test.csv --panel liver=alb,bili --out importance.html",
    )
    options.add_model_and_data(parser)
    add, one = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    one("--row", metavar="N", type=at_least(1), help="explain the Nth row of data, counting from 1")
    one("--id", metavar="COLUMN=VALUE", type=assignment, help="explain the row that has this value")
    one("--panel", metavar="NAME=COL,COL", type=assignment, action="extend", nargs="+", help="hide together")
    add("--max-rows", metavar="N", type=at_least(1), help="rows to sample (default: up to 4,096)")
    add("--out", metavar="PAGE.html", help="also write a page with plots")
    options.add_blind_option(parser)
    options.add_label_options(parser)
    options.add_read_options(parser)


def add_export(commands: Commands) -> None:
    parser = add_command(
        commands,
        "lsam.cli.export:export",
        "write a model as one ONNX file",
        description="Write one ONNX file that takes the raw columns by name, and needs only onnxruntime.",
        epilog="example: lsam export model --out model.onnx",
    )
    parser.add_argument("model", metavar="MODEL", help="the folder of a saved model")
    parser.add_argument(
        "--out", metavar="FILE.onnx", required=True, help="a new file, or an export to replace"
    )


def add_study_commands(commands: Commands) -> None:
    summary = "show a study's progress, failures and best trials"
    add = add_command(commands, "lsam.cli.status:status", summary).add_argument
    add("folder", metavar="DIR", help="the --out of lsam grid or lsam tune")
    add("--json", action="store_true", help="print all of it as JSON")
    add("--tensorboard", metavar="LOGDIR", help="also write the trials' settings and curves here")
    add("--mlflow", metavar="URI", help="also log the trials to this MLflow tracking store")
    add("--follow", action="store_true", help="go on writing to those two until the study ends")

    summary = "compare a study's methods: tables, ranks, tests and figures"
    add = add_command(commands, "lsam.cli.report:report", summary, suffix=", in DIR/report.html").add_argument
    add("source", metavar="DIR", help="the --out of lsam grid, or a file like its results.csv")
    add("--out", metavar="DIR", help="another folder for the report; a file needs one")
    add("--published", metavar="FILE", help="results to show beside the study's")
    once_help = "also compare with the tables that match, such as 'mfeat-*', counted as one; repeatable"
    add("--count-once", metavar="GLOB", action="append", default=[], help=once_help)

    summary = "repeat the paper's experiments on the spiral (tables 1 to 4)"
    parser = add_command(commands, "lsam.cli.spiral:spiral", summary, suffix=", into DIR/spiral.html")
    parser.add_argument("--out", metavar="DIR", required=True, help=RESUMABLE_HELP)
    parser.add_argument(
        "--repeats", metavar="N", type=at_least(1, MAX_REPEATS), default=30, help="default: %(default)s"
    )
    parser.add_argument("--seed", metavar="N", type=at_least(0), default=0, help="default: %(default)s")

    summary = "list the OpenML tables that meet the paper's rule"
    add_command(commands, "lsam.cli.tables:tables", summary, suffix=", for a study file")


def _setting(text: str) -> tuple[str, Any]:
    """An argparse type for NAME=VALUE, where the value is read as JSON if it can be."""
    name, value = assignment(text)
    with suppress(ValueError):
        return name, json.loads(value.lower())
    return name, value
