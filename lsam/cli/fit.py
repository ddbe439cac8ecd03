"""`lsam fit`: from a labelled table to a saved model."""

import argparse
from typing import TYPE_CHECKING, Any

import numpy as np

from lsam import storage
from lsam.cli.display import SCORE_NAMES, number, print_schema, print_table
from lsam.cli.options import given_options
from lsam.config import MODEL_FILE, REVISION
from lsam.data.options import ReadOptions
from lsam.data.schema import Schema
from lsam.data.sources import Source, load_dataset
from lsam.errors import InputError, StorageError
from lsam.presets import SETTINGS_FILE, SETTINGS_FORMAT, SETTINGS_VERSION, Settings, resolve_settings
from lsam.storage import Store
from lsam.table import Table
from lsam.terminal import printable, progress_bar
from lsam.training.checkpoints import FitCheckpoints

if TYPE_CHECKING:
    from lsam.estimator.predictor import Predictor


def fit(args: argparse.Namespace) -> None:
    settings = given_settings(args)  # Refuses a bad setting before JAX or the table is loaded.

    from lsam.estimator.saving import check_destination

    out = check_destination(args.out)
    checkpoints = FitCheckpoints(out, args.checkpoint_every)
    save(train(args, settings, checkpoints), Store(str(out)), checkpoints)


def given_settings(args: argparse.Namespace) -> Settings:
    if not args.settings and (args.search, args.trial) != (None, None):
        raise InputError("--search and --trial need --settings, the folder of a search.")
    changes = dict(args.set)
    settings = [setting | changes for setting in _tuned(args)] if args.settings else changes or None
    resolve_settings(args.preset, settings)
    return settings


def train(
    args: argparse.Namespace, settings: Settings, checkpoints: FitCheckpoints, **options: Any
) -> "Predictor":
    """Read the table, describe it, and fit it. `options` are those of `fit_predictor`."""
    from lsam.estimator.fitting import fit_predictor

    def describe(schema: Schema, table: Table) -> None:
        checkpoints.begin(storage.digest(table.digest, args.folds, REVISION))
        print_schema(schema)
        summary = _summary(dataset.target_name, schema.classes.tolist(), table, len(schema.features))
        print(printable(summary), end="\n\n", flush=True)

    with progress_bar("Reading"):
        dataset = load_dataset(source_from(args))
    with progress_bar("Training") as update:
        options |= {"on_encoded": describe, "on_progress": update, "run": checkpoints.run}
        return fit_predictor(dataset, args.preset, settings, n_folds=args.folds, seed=args.seed, **options)


def save(predictor: "Predictor", out: Store, checkpoints: FitCheckpoints) -> None:
    from lsam.estimator.saving import save_predictor

    try:
        with out.staged("", last=MODEL_FILE) as folder:
            save_predictor(predictor, folder)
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


def _tuned(args: argparse.Namespace) -> list[dict[str, Any]]:
    """The settings that --settings, --search and --trial name."""
    from lsam.study.records import Records
    from lsam.study.winners import find_settings

    store = Store(args.settings, patience=0)
    is_whole = args.search is None and args.trial is None
    name = "" if store.is_file() else SETTINGS_FILE
    if not (is_whole and store.exists(name)):
        if not name:
            raise InputError(f"{store} is a file; --search and --trial need the folder of a search.")
        return find_settings(Records(store), args.search, args.trial)
    where = f"{store}/{name}".rstrip("/")
    settings = storage.from_json(store.read(name) or b"", SETTINGS_FORMAT, SETTINGS_VERSION, where).get(
        "settings"
    )
    if not (isinstance(settings, list) and all(isinstance(setting, dict) for setting in settings)):
        raise InputError(f"{where} must hold a list of settings under the key 'settings'.")
    return settings
