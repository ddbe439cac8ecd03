"""`lsam fit`: from a labelled table to a saved model."""

from __future__ import annotations

import argparse
import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from lsam.analysis.section import printable
from lsam.cli.display import SCORE_NAMES, number, print_schema, print_table, progress_bar
from lsam.cli.options import PRESET_HELP, Commands, add_source_options, assignment, at_least, source_from
from lsam.errors import InputError

if TYPE_CHECKING:
    from lsam.data.schema import Schema
    from lsam.table import Table


def add_command(commands: Commands) -> None:
    parser = commands.add_parser(
        "fit",
        help="train a model on a table",
        description="Train a calibrated model on a table, gaps and all, and save it as a folder.",
        epilog="example: lsam fit visits.csv --target died --groups patient --out model",
    )
    add_source_options(parser)
    parser.add_argument("--out", metavar="MODEL", required=True, help="a new folder, or a model to replace")
    add = parser.add_argument_group("training").add_argument
    add("--preset", metavar="NAME", default="default", help=PRESET_HELP)
    add("--settings", metavar="PATH", help="the folder that 'lsam tune' left, or its settings.json")
    add(
        "--set",
        metavar="NAME=VALUE",
        action="append",
        type=_change,
        default=[],
        help="change a setting, as in steps=600; repeatable",
    )
    add("--seed", type=at_least(0), default=0, help="fixes splits, weights and dropout (default: 0)")
    add("--folds", type=at_least(1), help="members per setting (default: 5, or 1 for the paper's preset)")
    parser.set_defaults(handler=fit)


def fit(args: argparse.Namespace) -> None:
    from lsam.presets import resolve_settings

    settings: Any = (
        [setting | dict(args.set) for setting in _tuned(args.settings)]
        if args.settings
        else dict(args.set) or None
    )
    resolve_settings(args.preset, settings)  # Refuses a bad setting before JAX or the table is loaded.

    from lsam.data.sources import load_dataset
    from lsam.estimator.fitting import fit_predictor
    from lsam.estimator.predictor import check_destination

    def describe(schema: Schema, table: Table) -> None:
        print_schema(schema)
        print(
            printable(_summary(dataset.target_name, schema.classes.tolist(), table)), end="\n\n", flush=True
        )

    out = check_destination(args.out)
    with progress_bar("Reading"):
        dataset = load_dataset(source_from(args))
    with progress_bar("Training") as update:
        predictor = fit_predictor(
            dataset,
            args.preset,
            settings,
            n_folds=args.folds,
            seed=args.seed,
            on_encoded=describe,
            on_progress=update,
        )
    predictor.save(out)
    rows = [(SCORE_NAMES[name], number(value)) for name, value in predictor.ensemble.scores.items()]
    print_table("Scores on held-out rows", ["score", "value"], rows)
    print("These rows also chose when to stop, so they flatter a little; 'lsam evaluate' tests on new ones.")
    print(f"Saved the model in {printable(out)}.")


def _summary(target: str, classes: list[Any], table: Table) -> str:
    import numpy as np

    groups = "" if table.groups is None else f" in {len(np.unique(table.groups)):,} groups"
    outcome = f"a number from {number(table.y.min())} to {number(table.y.max())}"
    if classes:
        shares = np.bincount(table.y, minlength=len(classes)) / len(table)
        commonest = ", ".join(f"{classes[at]!r} {shares[at]:.1%}" for at in np.argsort(-shares)[:5])
        outcome = f"{len(classes):,} classes ({commonest}{', ...' * (len(classes) > 5)})"
    return f"{len(table):,} rows{groups}, {table.n_features:,} features. The target {target!r}: {outcome}."


def _change(text: str) -> tuple[str, Any]:
    name, value = assignment(text)
    with suppress(ValueError):
        return name, json.loads(value.lower())
    return name, value


def _tuned(location: str) -> list[dict[str, Any]]:
    from lsam.presets import SETTINGS_FILE, SETTINGS_FORMAT, SETTINGS_VERSION
    from lsam.storage import is_uri, localize, read_json

    if is_uri(location) and not location.endswith(".json"):
        location = f"{location.rstrip('/')}/{SETTINGS_FILE}"
    path = localize(location).expanduser()
    path = path / SETTINGS_FILE if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"There is no {path}; --settings takes the folder of a finished 'lsam tune'.")
    settings = read_json(path, SETTINGS_FORMAT, SETTINGS_VERSION).get("settings")
    if not (isinstance(settings, list) and all(isinstance(setting, dict) for setting in settings)):
        raise InputError(f"{path} must hold a list of settings under the key 'settings'.")
    return settings
