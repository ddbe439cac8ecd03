"""Speed beside the obvious peer: the paper's step, a table that streams from disk, and a very wide one."""

import argparse
import os
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

os.environ["PJRT_NPROC"] = "1"  # Before JAX starts.

import jax
import numpy as np
import optax
import pandas as pd
import peers
import plain_paper
from cases import Case

from lsam.data.shards import read_shards, write_shards
from lsam.estimator.fitting import make_plans
from lsam.presets import make_setting
from lsam.table import Table
from lsam.training import feed
from lsam.training.loop import Trainer


def cpu_seconds(function: Callable[[], object], repeats: int = 1) -> float:
    """Once warm."""
    function()
    start = time.process_time()
    for _ in range(repeats):
        function()
    return (time.process_time() - start) / repeats


def random_table(n_rows: int, n_features: int, seed: int = 0) -> Table:
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((n_rows, n_features), np.float32)
    labels = (values[:, 0] * values[:, 1] + values[:, 2] + rng.logistic(size=n_rows) > 0).astype(np.int32)
    observed = rng.random(values.shape, np.float32) > 0.2
    return Table(
        values=values * observed, observed=observed, n_levels=(0,) * n_features, n_classes=2, labels=labels
    )


def paper(args: argparse.Namespace) -> None:
    """A step of the paper's network, validation included, beside a plain version's."""
    for n_features in (40, 76, 216):
        table = random_table(2560, n_features)  # A fifth is the 512 rows that the authors validated on.
        trainer = Trainer(table, make_plans(table, [make_setting("paper", {})], seed=0))
        ours = cpu_seconds(trainer.run().__next__) / np.diff(trainer.checks[0])[0]
        plain = cpu_seconds(_plain_steps(trainer).__next__) / 5
        print(
            f"{n_features} features: {1000 * ours:.0f} ms, plain {1000 * plain:.0f}, {plain / ours:.1f} times"
        )


def _plain_steps(trainer: Trainer) -> Iterator[float]:
    """Five steps, each its own dispatch, and then the validation loss."""
    table, constants, (split,) = trainer.table, trainer.constants[0], trainer.splits
    params = jax.tree.map(lambda array: array[0], trainer.start().members.params)
    optimizer, rng = optax.adabelief(1e-3), np.random.default_rng(0)

    @jax.jit
    def loss(params, values, observed, labels, key=None):
        logits = plain_paper.outputs(params, constants, values, observed, key)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    @jax.jit
    def step(params, state, *batch):
        updates, state = optimizer.update(jax.grad(loss)(params, *batch), state)
        return optax.apply_updates(params, updates), state

    state, validation = optimizer.init(params), table.take(split.validation)
    while True:
        for seed in range(5):
            batch = table.take(rng.choice(split.train, trainer.program.batch_size))
            params, state = step(params, state, batch.values, batch.observed, batch.y, jax.random.key(seed))
        yield float(loss(params, validation.values, validation.observed, validation.y))


def stream(args: argparse.Namespace) -> None:
    """Training from shards on disk, then from the same table wholly resident."""

    def rate(table: Table) -> float:
        trainer = Trainer(table, make_plans(table, [make_setting("default", {"steps": 100})], seed=0))
        states = trainer.run()
        first, start = next(states).step, time.perf_counter()
        *_, last = states
        return (last.step - first) * trainer.program.batch_size / (time.perf_counter() - start)

    with tempfile.TemporaryDirectory() as scratch:
        parts = (random_table(100_000, 50, seed) for seed in range(args.rows // 100_000))
        write_shards(parts, Path(scratch, "shards"))
        table = read_shards(Path(scratch, "shards"))
        streamed = rate(table)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        feed.MAX_RESIDENT_BYTES = 2**40
        resident = rate(replace(table, values=table.values[:], observed=table.observed[:]))
    print(
        f"Streamed {streamed:,.0f} rows/s in {peak:.2f} GB; "
        f"resident {resident:,.0f}; ratio {streamed / resident:.2f}"
    )


def wide(args: argparse.Namespace) -> None:
    """2,000 training rows of 2,000 features, three of them useful, beside one LightGBM model."""
    rng = np.random.default_rng(2)
    X = pd.DataFrame(rng.standard_normal((5000, 2000), np.float32)).add_prefix("x")
    y = X["x7"] * 2 + X["x70"].abs() * 2 - X["x700"] + rng.logistic(size=len(X)) > 1.6
    X = X.mask(rng.random(X.shape) < 0.1)
    case = Case("wide", X[:2000], y[:2000], X[2000:], y[2000:])
    for name in ("lsam", "lightgbm"):
        start = time.process_time()
        loss = case.log_loss(peers.MODELS[name](case)(case.X_test))
        print(f"{name}: log-loss {loss:.3f} in {time.process_time() - start:.0f} CPU seconds")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for function in (paper, stream, wide):
        commands.add_parser(function.__name__, help=function.__doc__).set_defaults(run=function)
    commands.choices["stream"].add_argument("--rows", type=int, default=10_000_000)
    arguments = parser.parse_args()
    arguments.run(arguments)
