"""One of Ray Tune's schedulers for each search. One Tuner runs all searches, so we call them ourselves."""

from dataclasses import dataclass
from typing import Any

from lsam.config import Choices
from lsam.errors import InputError
from lsam.study.file import DEFAULT_SCHEDULER
from lsam.study.jobs import RUNGS
from lsam.study.plan import Plan
from lsam.study.proposals import construct

SCHEDULERS = {"asha": "ASHAScheduler", "median": "MedianStoppingRule"}
BUDGET = 9  # A scheduler's time is in ninths of a trial's budget, so the rungs are at 1 and 3.
DEFAULTS = {"time_attr": "training_iteration", "max_t": BUDGET, "grace_period": 1, "reduction_factor": 3}


@dataclass(eq=False)
class _Trial:
    """As much of Tune's trial as a scheduler that only stops trials reads."""

    trial_id: str


class TuneScheduler:
    """A `Scheduler` for `lsam.study.search`. It also stands in for Tune's controller."""

    def __init__(self, choice: Choices) -> None:
        from ray.tune import schedulers  # Ray must be imported after its environment is set.

        def find(name: str) -> Any:
            if name not in SCHEDULERS:
                raise InputError(
                    f"Unknown scheduler {name!r}; choose from {', '.join(SCHEDULERS)} or "
                    "package.module:Class."
                )
            return getattr(schedulers, SCHEDULERS[name])

        self.scheduler, self.trials = construct("scheduler", choice, find, DEFAULTS), dict[int, _Trial]()
        pausing = schedulers.PopulationBasedTraining, schedulers.HyperBandScheduler
        if isinstance(self.scheduler, pausing) or not isinstance(self.scheduler, schedulers.TrialScheduler):
            raise InputError(
                f"{choice['name']} is not a Tune scheduler that only stops trials, as a study needs; "
                "use LSAMTrainable in a Tuner of your own."
            )
        if not self.scheduler.set_search_properties("validation_loss", "min"):
            raise InputError(
                "The scheduler takes no metric or mode; the study's own metric ranks its trials."
            )

    def __call__(self, number: int, share: float, loss: float) -> bool:
        if number not in self.trials:
            self.trials[number] = _Trial(f"{number}-{share}")
            self.scheduler.on_trial_add(self, self.trials[number])
        result = {"training_iteration": round(share * BUDGET), "validation_loss": loss}
        if self.scheduler.on_trial_result(self, self.trials[number], result) != self.scheduler.STOP:
            return True
        del self.trials[number]  # A default goes on all the same, and a scheduler expects no more of it.
        return False

    def get_live_trials(self) -> list[_Trial]:
        """None, so that no trial is asked to pause for another."""
        return []


def check_schedulers(plan: Plan) -> None:
    """Refuse a bad scheduler before any work. All of a plan's searches have the same."""
    search = next(iter(plan.searches.values()), None)
    if not search or search.scheduler == DEFAULT_SCHEDULER:
        return
    scheduler, name = TuneScheduler(search.scheduler), search.scheduler["name"]
    try:  # Each made-up trial is worse than all before it.
        goes_on = [all(scheduler(number, share, number) for share in RUNGS) for number in range(100)]
    except Exception as error:
        raise InputError(
            f"The scheduler {name} cannot judge a study's trials: {type(error).__name__}: {error}"
        ) from None
    if all(goes_on) or not goes_on[0]:
        outcome = "no trial" if goes_on[0] else "even the best trial"
        raise InputError(
            f"The scheduler {name} would stop {outcome}. It is asked at training_iteration 1 and 3, of "
            f"{BUDGET}."
        )
