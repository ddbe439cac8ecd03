"""Which job may run next, given what the store holds and what has just finished. It needs no Ray.

A refit waits for its prepared fold and its search's winner; a search waits for its fold. Nothing else
waits, so refits of one table run beside the trials of another.
"""

from collections import defaultdict, deque
from collections.abc import Callable
from functools import cached_property, partial

from lsam.errors import StorageError
from lsam.methods.registry import get_method
from lsam.study.events import FAILURE_FIELDS, Event, Failed, Finished, Halted, Paused
from lsam.study.jobs import Choose, Job, Prepare, Trial, checkpoint_prefix
from lsam.study.outline import title
from lsam.study.plan import Learner, Plan, Refit, SearchPlan
from lsam.study.records import MODELS, Record, Records
from lsam.study.search import MakeScheduler, Search
from lsam.training import checkpoints

# Called when an awaited job ends, with its `Failed.failure` or None.
Waiter = Callable[[Record | None], None]


class Agenda:
    def __init__(self, plan: Plan, records: Records, make_scheduler: MakeScheduler) -> None:
        self.plan, self.records, self.make_scheduler = plan, records, make_scheduler
        self.n_refits_left = len({refit.name for refit in plan.refits})
        self.n_failed = 0
        self.n_trials_left = 0
        self._ready: dict[bool, deque[Job]] = {True: deque(), False: deque()}  # By `accelerated`.
        self._open: dict[bool, deque[Search]] = {True: deque(), False: deque()}
        self._searches: dict[str, Search] = {}
        self._waiters: dict[str, list[Waiter]] = defaultdict(list)
        self._stored = records.get_cells(refit.name for refit in plan.refits)
        self._winners = records.get_many(search.winner for search in plan.searches.values())
        self._fit_keys: dict[str, str] = {}  # By the name of each cell that is under way.
        self._failures = set(records.sizes("failures"))
        self._prepared = {f"folds/{name[:-5]}" for name in records.store.sizes("folds", recursive=False)}

        self._undecided = {search.winner for search in plan.searches.values()} - set(self._winners)
        for search in plan.searches.values():
            if search.winner not in self._winners:
                self._add_search(search)
        for refit in {refit.name: refit for refit in plan.refits}.values():
            if refit.search and refit.search.winner not in self._winners:
                self._waiters[refit.search.winner].append(partial(self._after_search, refit))
            else:
                self._after_search(refit, None)

    @property
    def finished(self) -> bool:
        return not (self.n_refits_left or self._undecided)

    @cached_property
    def _earlier_fits(self) -> dict[str, Record]:
        """The stored cells of any version of the study, by their `Refit.fit_key`."""
        names = [name.removesuffix(".json") for name in self.records.sizes("cells") if name.endswith(".json")]
        return {cell["fit"]: cell for cell in self.records.get_cells(names).values() if "fit" in cell}

    def next_job(self, accelerated: bool, n_workers: int) -> Job | None:
        """A job that can start. Trials rotate over `n_workers` searches, so proposals see fresh results."""
        ready, searches = self._ready[accelerated], self._open[accelerated]
        if ready:
            return ready.popleft()
        if not searches:
            return None
        search = searches.popleft()
        job = search.start()
        if search.waiting:
            searches.insert(min(n_workers, len(searches)), search)
        return job

    def on_event(self, job: Job, event: Event) -> bool:
        """Take a job's event, and say whether the job is over."""
        match event:
            case Halted(error):
                raise StorageError(error)
            case Paused():
                return True
            case _ if isinstance(job, Trial):
                name, _, number = job.name.rpartition("/")
                if not self._searches[name].on_event(int(number), event):
                    return False
                self.n_trials_left -= 1
                self._choose_if_over(self._searches[name])
            case Finished(record):
                self._settle(job.name, record and record | event.cost, None)
            case Failed():
                self._settle(job.name, None, event.failure)
        for name in event.checkpoints:
            self.records.store.delete(name)
        return True

    def sweep(self) -> None:
        """Delete this study's checkpoints, which a killed driver may have left behind."""
        jobs = [*self.plan.searches, *(refit.name for refit in self.plan.refits)]
        prefixes = tuple(map(checkpoint_prefix, jobs))
        for name in self.records.store.sizes(checkpoints.FOLDER):
            if name.startswith(prefixes):
                self.records.store.delete(f"{checkpoints.FOLDER}/{name}")

    def _add_search(self, plan: SearchPlan) -> None:
        sizes = self.records.sizes(plan.name)
        stored = list(self.records.get_listed(sizes).values())
        # If no trial finished, the failed ones run again: the cause may have been fixed since.
        hopeless = not any(trial["state"] == "finished" for trial in stored)
        for trial in stored:
            lost = trial["state"] == "finished" and not self.records.is_whole(trial, sizes)
            if lost or (hopeless and trial["state"] == "failed"):
                trial["state"] = "running"
                for name in FAILURE_FIELDS:
                    trial.pop(name, None)
        search = self._searches[plan.name] = Search(plan, self.records, stored, self.make_scheduler)
        self.n_trials_left += search.n_open

        def begin(error: Record | None) -> None:
            if error:
                self.n_trials_left -= search.n_open
                self._settle(plan.winner, None, error)
            elif search.waiting:
                self._open[plan.accelerated].append(search)
            else:
                self._choose_if_over(search)

        self._need(plan, begin)

    def _choose_if_over(self, search: Search) -> None:
        if search.n_open:
            return
        plan = self._searches.pop(search.plan.name).plan
        if candidates := search.candidates():
            method = get_method(plan.method)
            job = Choose(
                name=plan.winner,
                title=f"{title(plan.labels)} choose",
                fold=plan.fold,
                trials=tuple(candidates if method.blends else candidates[:1]),
                incumbents=search.finished_defaults() if method.trusts_defaults else (),
                n_trials=plan.n_trials,
                metric=plan.metric,
            )
            self._ready[False].appendleft(job)
        else:
            first = {name: search.trials[0].get(name) for name in FAILURE_FIELDS}
            self._settle(
                plan.winner, None, first | {"error": f"No trial finished. The first: {first['error']}"}
            )

    def _after_search(self, refit: Refit, error: Record | None) -> None:
        if error:
            self._settle(refit.name, None, error)
            return
        settings = self._winners[refit.search.winner]["settings"] if refit.search else refit.defaults
        # A search that ran again may have chosen other settings under the same name.
        stored = self._stored.get(refit.name)
        if stored and (not refit.search or stored["settings"] == settings) and self._suffices(stored, refit):
            self.n_refits_left -= 1
            return
        self._fit_keys[refit.name] = fit_key = refit.fit_key(settings)
        earlier = refit.search and self._earlier_fits.get(fit_key)  # A longer search may choose the same.
        if earlier and self._suffices(earlier, refit):
            self._settle(refit.name, earlier, None)
            return
        job = refit.job(tuple(settings))
        enqueue = self._ready[job.accelerated].append
        self._need(refit, lambda error: self._settle(job.name, None, error) if error else enqueue(job))

    def _suffices(self, cell: Record, refit: Refit) -> bool:
        """Whether a stored cell has its model intact, if the study asks for that."""
        if not refit.keeps_model:
            return True
        return "kept" in cell and cell["kept"]["files"].items() <= self._model_sizes.items()

    @cached_property
    def _model_sizes(self) -> dict[str, int]:
        return self.records.sizes(MODELS)

    def _need(self, learner: Learner, waiter: Waiter) -> None:
        """Call `waiter` once the learner's fold is prepared."""
        fold = learner.fold
        if fold.name in self._prepared:
            waiter(None)
            return
        if fold.name not in self._waiters:
            self._ready[False].append(
                Prepare(name=fold.name, title=title(learner.labels | {"method": "prepare"}), fold=fold)
            )
        self._waiters[fold.name].append(waiter)

    def _settle(self, name: str, record: Record | None, error: Record | None) -> None:
        """Store how a fold, a search or a refit ended, and release what waited for it."""
        kind = name.partition("/")[0]
        if record:
            self.records.put(name, record | ({"fit": self._fit_keys[name]} if kind == "cells" else {}))
        self._undecided.discard(name)
        if kind == "folds" and not error:
            self._prepared.add(name)
        elif kind == "winners" and record:
            self._winners[name] = record
        elif kind == "cells":
            self.n_refits_left -= 1
            if error:
                self.n_failed += 1
                self.records.put(f"failures/{name}", error)
            elif f"failures/{name}.json" in self._failures:
                self.records.store.delete(f"failures/{name}.json")
        for waiter in self._waiters.pop(name, []):
            waiter(error)
