"""One search: a sampler proposes settings, and a scheduler stops poor ones.

Both are rebuilt from the trials' records, so a search needs no snapshot to outlive its driver.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

from lsam import storage
from lsam.config import Choices
from lsam.methods.registry import get_method
from lsam.study.events import Event, Failed, Finished, Rung
from lsam.study.jobs import RUNGS, Trial
from lsam.study.plan import SearchPlan
from lsam.study.proposals import Proposer, rank
from lsam.study.records import Record, Records

MAX_CANDIDATES = 30
MAX_COST, MAX_DRAWS = 20, 8  # A proposal that would cost more than so many default settings is drawn again.

# Takes a trial's number, the share of its budget that it has used and its loss; says whether it goes on.
Scheduler = Callable[[int, float, float], bool]
MakeScheduler = Callable[[Choices], Scheduler]  # From a study's `scheduler`.


class Search:
    def __init__(
        self, plan: SearchPlan, records: Records, stored: list[Record], make_scheduler: MakeScheduler
    ) -> None:
        self.plan, self.records, self.make_scheduler = plan, records, make_scheduler
        stored = sorted(stored, key=lambda trial: trial["number"])
        self.trials = {trial["number"]: trial for trial in stored if trial["number"] < plan.n_trials}
        # Trials that were running come first, and continue from their checkpoints.
        ended = {n for n, trial in self.trials.items() if trial["state"] != "running"}
        unfinished = set(range(plan.n_trials)) - ended
        self.waiting = sorted(unfinished, key=lambda number: (number in self.trials, -number))
        self.n_open = len(self.waiting)
        self._proposer = Proposer(plan.space, plan.sampler)

    def start(self) -> Trial:
        number, plan = self.waiting.pop(), self.plan
        if number not in self.trials:
            is_default = number < len(plan.defaults)
            chosen = (
                {"setting": plan.defaults[number], "proposal": None} if is_default else self._propose(number)
            )
            self.trials[number] = {"number": number, "rungs": []} | chosen
            self._store(number, state="running")
        return plan.trial(number, self.trials[number]["setting"])

    def on_event(self, number: int, event: Event) -> bool:
        """Take a trial's event, and say whether the trial is over."""
        trial = self.trials[number]
        match event:
            case Failed():
                self._store(number, state="failed", **event.failure, **event.cost)
            case Finished(dict(record)):
                while len(trial["rungs"]) < len(RUNGS):  # It stopped early by itself.
                    self._climb(trial, record["loss"])
                record = record | {"curve": _joined(trial, record["curve"])}
                self._store(number, state="finished", **record, **event.cost)
            case Rung(rung, loss, curve):
                if rung <= len(trial["rungs"]):  # Reported before the trial was interrupted.
                    return False
                if self._climb(trial, loss) or trial["proposal"] is None:
                    self._store(number, curve=_joined(trial, curve))
                    return False
                self._store(number, state="stopped", loss=loss, curve=_joined(trial, curve), **event.cost)
        self.n_open -= 1
        return True

    def candidates(self) -> list[Record]:
        """The best of the trials that ran to their end."""
        finished = [trial for trial in self.trials.values() if trial["state"] == "finished"]
        return sorted(finished, key=lambda trial: (rank(trial), trial["number"]))[:MAX_CANDIDATES]

    def finished_defaults(self) -> tuple[Record, ...]:
        """The trials of all the method's defaults, or none."""
        trials = tuple(self.trials.get(number, {}) for number in range(len(self.plan.defaults)))
        return trials if all(trial.get("state") == "finished" for trial in trials) else ()

    def _propose(self, number: int) -> Record:
        """The first of a few proposals that is affordable, or else the cheapest."""
        plan, method, too_dear = self.plan, get_method(self.plan.method), []
        earlier = [trial for trial in self.trials.values() if trial["proposal"]]
        seed = int(storage.digest(plan.name, number)[:8], 16)
        for draw in range(MAX_DRAWS):
            trial = self._proposer.propose(earlier, seed ^ draw)
            trial["setting"] = method.complete(plan.fixed | trial["proposal"])
            if not plan.limits_cost:
                return trial
            seconds = method.seconds(plan.size, trial["setting"], plan.inner_folds)
            if math.isnan(seconds) or seconds <= MAX_COST * plan.seconds / len(plan.defaults):
                return trial
            too_dear.append((seconds, draw, trial))
        return min(too_dear)[2]

    @cached_property
    def _scheduler(self) -> Scheduler:
        """The scheduler, after it has been told again of every rung that the records hold."""
        scheduler = self.make_scheduler(self.plan.scheduler)
        for number, trial in self.trials.items():
            for share, loss in zip(RUNGS, trial["rungs"], strict=False):
                scheduler(number, share, loss)
        return scheduler

    def _climb(self, trial: Record, loss: float) -> bool:
        """Enter a loss at the trial's next rung, and say whether the trial may go on."""
        goes_on = not self.plan.asha or self._scheduler(trial["number"], RUNGS[len(trial["rungs"])], loss)
        trial["rungs"].append(loss)
        return goes_on

    def _store(self, number: int, **changes: Any) -> None:
        self.trials[number] |= changes
        self.records.put(f"{self.plan.name}/{number}", self.trials[number])


def _joined(trial: Record, curve: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """A resumed trial reports its curve only from its checkpoint on."""
    return sorted((dict(trial.get("curve", ())) | dict(curve)).items())
