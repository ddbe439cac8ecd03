"""`lsam fit`: from a labelled table to a saved model."""

from __future__ import annotations

import argparse
import json
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from lsam import storage
from lsam.analysis.section import printable
from lsam.cli.display import SCORE_NAMES, number, print_schema, print_table, progress_bar
from lsam.cli.options import Commands, add_source_options, assignment, at_least, source_from
from lsam.config import PRESETS, SETTINGS_FILE, SETTINGS_FORMAT, SETTINGS_VERSION, resolve_settings
from lsam.errors import InputError

if TYPE_CHECKING:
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
    add("--preset", choices=list(PRESETS), default="default", help="a blend, or the paper's network")
    add("--settings", metavar="PATH", help=f"the folder that 'lsam tune' left, or its {SETTINGS_FILE}")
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
    changes: Any = dict(args.set) or None
    if args.settings:
        changes = [own | dict(args.set) for own in _tuned(args.settings)]
    settings = resolve_settings(args.preset, changes)

    from lsam.data.encoding import encode_rows, fit_schema
    from lsam.data.sources import load_dataset
    from lsam.estimator.fitting import fit_ensemble
    from lsam.estimator.predictor import Predictor, check_destination

    out, source = check_destination(args.out), source_from(args)
    with TemporaryDirectory(prefix="lsam-") as scratch:
        with progress_bar("Reading"):
            dataset = load_dataset(source)
            schema = fit_schema(dataset)
            table = encode_rows(dataset, schema, Path(scratch, "table"))
        print_schema(schema)
        print(
            printable(_summary(dataset.target_name, schema.classes.tolist(), table)), end="\n\n", flush=True
        )
        with progress_bar("Training") as update:
            ensemble = fit_ensemble(table, settings, seed=args.seed, n_folds=args.folds, on_progress=update)

    parameters = {
        "preset": args.preset,
        "settings": changes,
        "n_folds": args.folds,
        "random_state": args.seed,
    }
    Predictor(schema, ensemble, source.roles(dataset), parameters | dataset.parameters).save(out)
    rows = [(SCORE_NAMES[name], number(value)) for name, value in ensemble.scores.items()]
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
    from lsam.store import is_uri, localize

    if is_uri(location) and not location.endswith(".json"):
        location = f"{location.rstrip('/')}/{SETTINGS_FILE}"
    path = localize(location).expanduser()
    path = path / SETTINGS_FILE if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"There is no {path}; --settings takes the folder of a finished 'lsam tune'.")
    settings = storage.read_json(path, SETTINGS_FORMAT, SETTINGS_VERSION).get("settings")
    if not (isinstance(settings, list) and all(isinstance(own, dict) for own in settings)):
        raise InputError(f"{path} must hold a list of settings under the key 'settings'.")
    return settings
