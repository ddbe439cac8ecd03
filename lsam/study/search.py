"""One search: Optuna proposes settings, and asynchronous successive halving (ASHA) stops poor ones.

Both are rebuilt from the trials' records, so a search needs no snapshot to outlive its driver.
"""

from bisect import bisect_left, insort
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from lsam import storage
from lsam.methods.registry import get_method
from lsam.study.events import Event, Failed, Finished, Rung
from lsam.study.jobs import RUNGS, Trial
from lsam.study.plan import SearchPlan
from lsam.study.records import Record, Records

KEEP_ONE_IN = 3
RANDOM_TRIALS = 10
MAX_CANDIDATES = 30
MAX_HISTORY = 200  # The latest and the best trials inform a proposal, so its cost stays flat.


class Search:
    def __init__(self, plan: SearchPlan, records: Records, stored: list[Record]) -> None:
        self.plan, self.records = plan, records
        self.trials = {trial["number"]: trial for trial in stored if trial["number"] < plan.n_trials}
        self.rungs = [
            sorted(trial["rungs"][rung] for trial in self.trials.values() if len(trial["rungs"]) > rung)
            for rung in range(len(RUNGS))
        ]
        # Trials that were running come first, and continue from their checkpoints.
        ended = {n for n, trial in self.trials.items() if trial.get("state", "running") != "running"}
        unfinished = set(range(plan.n_trials)) - ended
        self.waiting = sorted(unfinished, key=lambda number: (number in self.trials, -number))
        self.n_open = len(self.waiting)
        self._space = {name: _distribution(options) for name, options in plan.space.items()}
        self._history: dict[int, optuna.trial.FrozenTrial] = {}

    def start(self) -> Trial:
        number, plan = self.waiting.pop(), self.plan
        if number not in self.trials:
            proposal = self._propose(number) if number >= len(plan.defaults) else None
            method = get_method(plan.method)
            setting = method.complete(plan.fixed | proposal) if proposal else plan.defaults[number]
            self.trials[number] = {"number": number, "setting": setting, "proposal": proposal, "rungs": []}
            self._store(number, state="running")
        settings = (self.trials[number]["setting"],)
        return Trial(name=f"{plan.name}/{number}", settings=settings, metric=plan.metric, **plan.job_fields)

    def on_event(self, number: int, event: Event) -> bool:
        """Take a trial's event, and say whether the trial is over."""
        trial = self.trials[number]
        match event:
            case Failed():
                self._store(number, state="failed", **event.failure, **event.cost)
            case Finished(dict(record)):
                while len(trial["rungs"]) < len(RUNGS):  # It stopped early by itself.
                    self._climb(trial, record["loss"])
                self._store(number, state="finished", **record, **event.cost)
            case Rung(rung, loss, curve):
                if rung <= len(trial["rungs"]):  # Reported before the trial was interrupted.
                    return False
                if self._climb(trial, loss) or not self.plan.asha or trial["proposal"] is None:
                    self._store(number)
                    return False
                self._store(number, state="stopped", loss=loss, curve=curve, **event.cost)
        self.n_open -= 1
        return True

    def candidates(self) -> list[Record]:
        """The best of the trials that ran to their end."""
        finished = [trial for trial in self.trials.values() if trial["state"] == "finished"]
        return sorted(finished, key=lambda trial: (trial["loss"], trial["number"]))[:MAX_CANDIDATES]

    def finished_defaults(self) -> tuple[Record, ...]:
        """The trials of all the method's defaults, or none."""
        trials = tuple(self.trials.get(number, {}) for number in range(len(self.plan.defaults)))
        return trials if all(trial.get("state") == "finished" for trial in trials) else ()

    def _climb(self, trial: Record, loss: float) -> bool:
        """Enter a loss at the trial's next rung, and say whether it is among the best third there."""
        rung = self.rungs[len(trial["rungs"])]
        trial["rungs"].append(loss)
        insort(rung, loss)
        return bisect_left(rung, loss) < len(rung) / KEEP_ONE_IN

    def _store(self, number: int, **changes: Any) -> None:
        self.trials[number] |= changes
        self.records.put(f"{self.plan.name}/{number}", self.trials[number])

    def _propose(self, number: int) -> dict[str, Any]:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        seed = int(storage.digest(self.plan.name, number)[:8], 16)
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
        study = optuna.create_study(sampler=sampler)
        ended = [trial for trial in self.trials.values() if trial["proposal"] and trial["state"] != "running"]
        best = sorted(ended, key=_rank)[: MAX_HISTORY // 4]
        for trial in {trial["number"]: trial for trial in (*best, *ended[-MAX_HISTORY * 3 // 4 :])}.values():
            study.add_trial(self._frozen(trial))
        return study.ask(self._space).params

    def _frozen(self, trial: Record) -> optuna.trial.FrozenTrial:
        """A trial for Optuna, which ranks finished ones first, then stopped ones by rung, then failures."""
        if trial["number"] not in self._history:
            finished = trial["state"] == "finished"
            self._history[trial["number"]] = optuna.trial.create_trial(
                state=TrialState.COMPLETE if finished else TrialState.PRUNED,
                value=trial["loss"] if finished else None,
                intermediate_values=dict(enumerate(trial["rungs"])) if trial["state"] == "stopped" else {},
                params=trial["proposal"],
                distributions=self._space,
            )
        return self._history[trial["number"]]


def _rank(trial: Record) -> tuple[bool, float]:
    return trial["state"] != "finished", trial.get("loss", float("inf"))


def _distribution(options: list[Any] | dict[str, Any]) -> BaseDistribution:
    if isinstance(options, list):
        return CategoricalDistribution(options)
    whole = isinstance(options["low"], int) and isinstance(options["high"], int)
    return (IntDistribution if whole else FloatDistribution)(**options)
