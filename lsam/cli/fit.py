"""`lsam fit`: from a labelled table to a saved model."""

import argparse
from typing import Any

import numpy as np

from lsam import storage
from lsam.cli.display import SCORE_NAMES, number, print_schema, print_table
from lsam.cli.options import given_options
from lsam.config import REVISION
from lsam.data.options import ReadOptions
from lsam.data.schema import Schema
from lsam.data.sources import Source, load_dataset
from lsam.errors import InputError, StorageError
from lsam.presets import SETTINGS_FILE, SETTINGS_FORMAT, SETTINGS_VERSION, resolve_settings
from lsam.storage import is_uri, localize, read_json
from lsam.table import Table
from lsam.terminal import printable, progress_bar
from lsam.training.checkpoints import FitCheckpoints


def fit(args: argparse.Namespace) -> None:
    changes = dict(args.set)
    settings = [setting | changes for setting in _tuned(args.settings)] if args.settings else changes or None
    resolve_settings(args.preset, settings)  # Refuses a bad setting before JAX or the table is loaded.

    from lsam.estimator.fitting import fit_predictor
    from lsam.estimator.saving import check_destination, save_predictor

    def describe(schema: Schema, table: Table) -> None:
        checkpoints.begin(storage.digest(table.digest, args.folds, REVISION))
        print_schema(schema)
        summary = _summary(dataset.target_name, schema.classes.tolist(), table, len(schema.features))
        print(printable(summary), end="\n\n", flush=True)

    out = check_destination(args.out)
    checkpoints = FitCheckpoints(out, args.checkpoint_every)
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
            run=checkpoints.run,
        )
    try:
        save_predictor(predictor, out)
    except (OSError, StorageError) as error:
        kept = " The same command resumes from its checkpoints." * bool(checkpoints.names)
        raise StorageError(f"The model cannot be saved in {out}: {str(error).rstrip('.')}.{kept}") from None
    checkpoints.clear()
    rows = [(SCORE_NAMES[name], number(value)) for name, value in predictor.ensemble.scores.items()]
    print_table("Scores on held-out rows", ["score", "value"], rows)
    print("These rows also chose when to stop, so they flatter a little; 'lsam evaluate' tests on new ones.")
    print(f"Saved the model in {printable(out)}.")


def source_from(args: argparse.Namespace) -> Source:
    """The labelled table that the arguments of `add_source_options` describe."""
    roles = {name: getattr(args, name) for name in ("target", "task", "groups", "time", "weight")}
    drop, categorical = tuple(args.drop), tuple(args.categorical)
    return Source(
        args.data, **roles, drop=drop, categorical=categorical, options=ReadOptions(**given_options(args))
    )


def _summary(target: str, classes: list[Any], table: Table, n_features: int) -> str:
    groups = "" if table.groups is None else f" in {len(np.unique(table.groups)):,} groups"
    outcome = f"a number from {number(table.y.min())} to {number(table.y.max())}"
    if classes:
        shares = np.bincount(table.y, minlength=len(classes)) / len(table)
        commonest = ", ".join(f"{classes[at]!r} {shares[at]:.1%}" for at in np.argsort(-shares)[:5])
        outcome = f"{len(classes):,} classes ({commonest}{', ...' * (len(classes) > 5)})"
    return f"{len(table):,} rows{groups}, {n_features:,} features. The target {target!r}: {outcome}."


def _tuned(location: str) -> list[dict[str, Any]]:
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
