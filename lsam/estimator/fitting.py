"""Train a list of settings on a table, and blend them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from lsam import metrics
from lsam.config import Setting
from lsam.data.splits import blend_splits, count_members
from lsam.errors import DivergedError
from lsam.estimator.blend import Blend
from lsam.estimator.ensemble import Ensemble, Fitted
from lsam.outcome import Outcome
from lsam.table import Table
from lsam.training import devices as placing
from lsam.training.loop import State, Trainer, TrainingPlan


def make_plans(
    table: Table, settings: Sequence[Setting], seed: int, n_folds: int | None = None
) -> list[TrainingPlan]:
    n_members = count_members(len(table), n_folds, blends=not all(setting.is_paper for setting in settings))
    splits = blend_splits(table, len(settings), n_members, seed)
    return [TrainingPlan(setting, *own) for setting, own in zip(settings, splits, strict=True)]


def fit_ensemble(
    table: Table,
    settings: Sequence[Setting],
    *,
    seed: int,
    n_folds: int | None = None,
    run: Callable[[Trainer], Iterator[State]] = Trainer.run,
    on_progress: Callable[[float], Any] = lambda share: None,
) -> Ensemble:
    """`run` may wrap the loop, as checkpoints do. `on_progress` gets the share of the work done."""
    table = table.weighted()
    plans = make_plans(table, settings, seed, n_folds)
    progress = dict.fromkeys(plans, 0.0)
    results: dict[TrainingPlan, tuple[Fitted, np.ndarray]] = {}
    packs = _packs(table, plans)
    while packs:
        pack = packs.pop(0)
        try:
            trainer = Trainer(table, pack)
            for state in run(trainer):
                progress.update(zip(pack, (best.progress for best in state.best), strict=True))
                on_progress(sum(progress.values()) / len(plans))
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error) or len(pack) == 1:
                raise
            packs[:0] = pack[: len(pack) // 2], pack[len(pack) // 2 :]
            continue
        for plan, best, constants in zip(pack, state.best, trainer.constants, strict=True):
            if np.isfinite(best.loss):
                fitted = Fitted(plan.setting, trainer.program.architecture, best.weights, constants)
                results[plan] = fitted, best.outputs
    if not results:
        raise DivergedError("Training diverged with every setting; lower learning_rate.")
    parts, outputs = zip(*(results[plan] for plan in plans if plan in results), strict=True)

    outcome, held = Outcome.fit(table), table.without_features().take(plans[0].held)
    as_published = all(part.setting.is_paper for part in parts)
    blend = Blend.plain(outcome, len(parts)) if as_published else Blend.fit(outcome, outputs, held)
    predictions = blend.predict(outcome, [own[None] for own in outputs])
    return Ensemble(parts, outcome, blend, metrics.scores(predictions, held.y, held.weights))


def _packs(table: Table, plans: Sequence[TrainingPlan]) -> list[list[TrainingPlan]]:
    """A GPU takes all plans of one shape at once. A CPU is no faster so, and would idle on stopped ones."""
    packs = defaultdict(list)
    for plan in plans:
        packs[plan.program(table) if placing.on_gpu() else plan].append(plan)
    return list(packs.values())
