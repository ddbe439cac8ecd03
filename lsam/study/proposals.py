"""Optuna proposes a search's next setting from the records of its trials, so it needs no snapshot."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from lsam.config import Choices, Space
from lsam.errors import InputError
from lsam.plugins import is_plugin, load_plugin
from lsam.study.records import Record

SAMPLERS = {"tpe": "TPESampler", "random": "RandomSampler", "qmc": "QMCSampler"}
SAMPLERS |= {"gp": "GPSampler", "cmaes": "CmaEsSampler"}
DEFAULT_SAMPLER = {"name": "tpe"}
MAX_HISTORY = 200  # TPE sees the latest and the best trials, so the cost of a proposal stays flat.

_signature = cache(inspect.signature)


class Proposer:
    def __init__(self, space: Space, sampler: Choices) -> None:
        self.space, self.sampler = distributions(space), sampler
        self._ended: dict[int, FrozenTrial] = {}

    def propose(self, trials: Sequence[Record], seed: int) -> Record:
        """The fields of the next trial's record. `trials` are the proposed ones so far, in order."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        is_tpe = self.sampler["name"] == "tpe"
        if is_tpe:
            ended = [trial for trial in trials if trial["state"] != "running"]
            best = sorted(ended, key=rank)[: MAX_HISTORY // 4]
            trials = list({t["number"]: t for t in (*best, *ended[-MAX_HISTORY * 3 // 4 :])}.values())
        elif self.sampler["name"] in SAMPLERS:  # Others may count the trials, as a grid does.
            trials = trials[-MAX_HISTORY:]
        sampler = construct("sampler", self.sampler, _find_sampler, {"seed": seed})
        study = optuna.create_study(storage=(storage := optuna.storages.InMemoryStorage()), sampler=sampler)
        study_id = storage.get_study_id_from_name(study.study_name)
        study.add_trials(map(self._frozen, trials))
        # Other samplers leave notes on the study and its trials, such as their place in a sequence.
        for name, note in (trials[-1].get("study_notes", {}) if trials else {}).items():
            storage.set_study_system_attr(study_id, name, note)
        try:
            proposal = study.ask(self.space).params
        except Exception as error:  # It may be the user's code, or need a package that is not installed.
            raise InputError(
                f"The sampler {self.sampler['name']} cannot propose a setting: {error}"
            ) from None
        notes = {"study_notes": storage.get_study_system_attrs(study_id)}
        notes["trial_notes"] = study.get_trials(deepcopy=False)[-1].system_attrs
        return {"proposal": proposal} | ({} if is_tpe else notes)

    def _frozen(self, trial: Record) -> FrozenTrial:
        """A trial for Optuna, which ranks finished ones first, then stopped ones by rung, then failures."""
        state = trial["state"]
        frozen = self._ended.get(trial["number"]) or optuna.trial.create_trial(
            state={"finished": TrialState.COMPLETE, "running": TrialState.RUNNING}.get(
                state, TrialState.PRUNED
            ),
            value=trial["loss"] if state == "finished" else None,
            intermediate_values=dict(enumerate(trial["rungs"])) if state == "stopped" else {},
            params=trial["proposal"],
            distributions=self.space,
            system_attrs=trial.get("trial_notes"),
        )
        if state != "running":
            self._ended[trial["number"]] = frozen
        return frozen


def check_sampler(sampler: Choices, space: Space) -> None:
    """Try it twice, since some samplers do nothing of their own until a trial has finished."""
    proposer = Proposer(space, sampler)
    first = proposer.propose([], 0) | {"number": 0, "state": "finished", "loss": 1.0, "rungs": []}
    proposer.propose([first], 1)


def construct(kind: str, choice: Choices, find: Callable[[str], Any], defaults: Choices) -> Any:
    """Make the class that `choice` names, from its other keys and those of `defaults` that it takes."""
    options = dict(choice)
    factory = load_plugin(kind, name) if is_plugin(name := options.pop("name")) else find(name)
    taken = {key: value for key, value in defaults.items() if key in _signature(factory).parameters}
    if "seed" in options:  # Each proposal has a sampler of its own, and all would draw the same.
        raise InputError(f"The {kind} takes no seed; it follows the study's own.")
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            return factory(**taken | options)
    except Exception as error:
        raise InputError(f"The {kind} {name} cannot be made: {type(error).__name__}: {error}") from None


def rank(trial: Record) -> tuple[bool, int, float]:
    """Sorts the best trial first. A stopped trial's loss compares only with those at its own rung."""
    return trial["state"] != "finished", -len(trial["rungs"]), trial.get("loss", float("inf"))


def distributions(space: Space) -> dict[str, BaseDistribution]:
    def one(options: list[Any] | dict[str, Any]) -> BaseDistribution:
        if isinstance(options, list):
            return CategoricalDistribution(options)
        whole = isinstance(options["low"], int) and isinstance(options["high"], int)
        return (IntDistribution if whole else FloatDistribution)(**options)

    return {name: one(options) for name, options in space.items()}


def _find_sampler(name: str) -> Any:
    if name not in SAMPLERS:
        raise InputError(
            f"Unknown sampler {name!r}; choose from {', '.join(SAMPLERS)} or package.module:Class."
        )
    return getattr(optuna.samplers, SAMPLERS[name])
