"""The experiments on the spiral (paper, section 6.1): where subsets of four features lie in latent space."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lsam import storage
from lsam.config import CHECKPOINT_SECONDS, REVISION
from lsam.data.splits import model_seeds
from lsam.errors import DivergedError
from lsam.estimator.blend import Blend
from lsam.estimator.calibration import Calibration
from lsam.estimator.ensemble import Ensemble, Fitted
from lsam.model.transformer import Transformer, TransformerConfig
from lsam.paper.compositions import CompositionsConfig
from lsam.presets import PRESETS, Setting
from lsam.study.records import Record, Records
from lsam.table import Split, Table
from lsam.training.checkpoints import Checkpoints
from lsam.training.devices import stack
from lsam.training.loop import Trainer, TrainingPlan

N_ROWS = 4096
N_TRAIN, N_FITTED = N_ROWS * 4 // 9, N_ROWS * 2 // 3  # Rows are in the order training, validation, test.
NOISE_SD = 5.0  # Of x3, as in the published runs; the paper's text says 1.
GAP_RATES = (0.0, 0.2, 0.4, 0.6, 0.8, 0.99)
BASE_SUBSETS = ("1", "2", "12", "")  # By their features' numbers: 3 is noise, and 4 is signal.
PLOTTED_ROWS = 100

# No early stopping: x4 gives the class away, so the validation loss soon says nothing of the other subsets.
TRAINING = replace(
    PRESETS["paper"].training,
    optimizer="adam",
    batch_size=512,
    weight_decay=0.0,
    budget_rule="exact",
    one_vs_rest=False,
    stopping="never",
)
DESIGN = Transformer(activation="gelu", entropy_reward=1e-8, standardises=False, sigmoid_head=True)
LSAM = TransformerConfig(d_model=16, n_layers=3, drop_prior=0.5, design=replace(DESIGN, n_embedding_layers=5))
SHALLOW = replace(DESIGN, n_embedding_layers=3, n_head_layers=2, embedding_penalty=1e-8)
COMPOSITIONS = Setting("compositions", CompositionsConfig(d_model=32), replace(TRAINING, learning_rate=1e-2))
WITH_GAPS = Setting("spiral-gaps", replace(LSAM, d_model=32, design=SHALLOW), replace(TRAINING, steps=1500))


@dataclass(frozen=True)
class Experiment:
    model: str
    setting: Setting
    gap_rate: float = 0.0  # Of x4.

    @cached_property
    def key(self) -> str:
        return storage.digest(REVISION, vars(self) | {"setting": self.setting.key()})


EXPERIMENTS = (
    Experiment("LSAM", Setting("spiral", LSAM, TRAINING)),
    Experiment("Ensemble", COMPOSITIONS),
    *(Experiment("LSAM with gaps", WITH_GAPS, rate) for rate in GAP_RATES),
)


def make_spirals(seeds: Sequence[int], gap_rate: float) -> Table:
    """A spiral for each seed, one after another. The rate changes only which values of x4 are observed."""
    values, labels, draws = [], [], []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        y = rng.permutation(N_ROWS) % 2
        angle = 2 * np.pi * np.sqrt(rng.random(N_ROWS))
        radius = (2 * angle + np.pi) * (1 - 2 * y)
        arms = radius * [np.cos(angle), np.sin(angle)] + rng.standard_normal((2, N_ROWS))
        values.append(np.column_stack([*arms, rng.normal(0, NOISE_SD, N_ROWS), y + rng.random(N_ROWS)]))
        labels.append(y)
        draws.append(rng.random(N_ROWS))
    return Table(
        values=np.concatenate(values, dtype=np.float32),
        observed=np.concatenate(draws)[:, None] >= [0, 0, 0, gap_rate],
        n_levels=(0,) * 4,
        n_classes=2,
        labels=np.concatenate(labels, dtype=np.int32),
    )


def run_experiment(
    experiment: Experiment, records: Records, n_repeats: int, seed: int, on_progress: Callable[[float], None]
) -> list[Record]:
    """The measures of each repeat. Those that the folder lacks are trained together, as members."""
    seeds = model_seeds(seed, n_repeats)
    names = {seed: f"repeats/{experiment.key}-{seed}" for seed in seeds}
    found = records.get_many(names.values())
    if wanted := [seed for seed in seeds if names[seed] not in found]:
        checkpoints = Checkpoints(records.store, f"spiral-{experiment.key}", CHECKPOINT_SECONDS)
        measured = list(_train(experiment, wanted, checkpoints, on_progress))
        for name, record in zip(map(names.__getitem__, wanted), measured, strict=True):
            found[name] = {"model": experiment.model, "gap_rate": experiment.gap_rate} | record
            records.put(name, found[name])
        for name in checkpoints.names:
            records.store.delete(name)
    return [found[name] for name in names.values()]


def _train(
    experiment: Experiment, seeds: list[int], checkpoints: Checkpoints, on_progress: Callable[[float], None]
) -> Iterator[Record]:
    table, setting = make_spirals(seeds, experiment.gap_rate), experiment.setting
    blocks = np.arange(len(table), dtype=np.int32).reshape(-1, N_ROWS)
    splits = [Split(rows[:N_TRAIN], rows[N_TRAIN:N_FITTED]) for rows in blocks]
    plans = [
        TrainingPlan(setting.network, setting.training, [split], seed, setting.key())
        for split, seed in zip(splits, seeds, strict=True)
    ]
    trainer = Trainer(table, plans)
    for state in checkpoints.run(trainer):
        on_progress(min(best.progress for best in state.best))
    for rows, best, constants in zip(blocks, state.best, trainer.constants, strict=True):
        if not np.isfinite(best.loss):
            raise DivergedError(f"A repeat of the spiral's {experiment.model} diverged; try another seed.")
        fitted = Fitted(setting.flat(), trainer.program.network, best.params, stack([constants]))
        model = Ensemble((fitted,), trainer.task, Calibration([0], [Blend.plain(trainer.task, 1)]), {})
        yield measure(model, table.take(rows)) | {"steps": best.step}


def measure(model: Ensemble, spiral: Table) -> Record:
    """One repeat's record. A distance is a mean over class 1's training rows, named by its two subsets."""
    train, test = spiral.take(slice(N_TRAIN)), spiral.take(slice(N_FITTED, None))
    z = {
        subset: model.latent(replace(train, observed=train.observed & [name in subset for name in "1234"]))
        for subset in (base + added for base in BASE_SUBSETS for added in ("", "3", "4"))
    }
    pairs = [("", base) for base in BASE_SUBSETS if base]
    pairs += [(base, base + added) for base in BASE_SUBSETS for added in "34"]
    apart = {f"{one}-{other}": np.linalg.norm(z[one] - z[other], axis=1) for one, other in pairs}
    counted = train.y == 1
    with_signal = counted & train.observed[:, 3]
    record = {
        "distances": {name: float(rows[counted].mean()) for name, rows in apart.items()},
        "observed_distances": {name: float(rows[with_signal].mean()) for name, rows in apart.items()},
        "scores": model.task.scorer(model.predict(test), test.y)(None),
    }
    if "drop_logits" in model.parts[0].params:
        record["drop_probabilities"] = model.drop_probabilities(4).tolist()
    shown = np.stack([rows[:PLOTTED_ROWS] for rows in z.values()], dtype=float)
    centred = shown - shown.mean(axis=(0, 1))
    axes = np.linalg.svd(np.concatenate(centred), full_matrices=False)[2][:2]
    plane = dict(zip(z, (centred @ axes.T).round(3).tolist(), strict=True))
    return record | {"plane": plane, "labels": train.y[:PLOTTED_ROWS].tolist()}
