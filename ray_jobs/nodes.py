"""Which nodes are fit for work, and what is waiting for a node."""

import logging
import os
import secrets
import shutil
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lsam.errors import InputError, StorageError
from lsam.storage import Store, is_uri
from lsam.study.records import CLUSTER, PLAN, Records
from lsam.study.worker import Site
from lsam.training.health import card_problem, device_problem
from ray_jobs.resources import Nodes, Resources, live_nodes

logger = logging.getLogger("lsam.ray")

PROBE_SECONDS = 120.0
MAX_MISSES = 2  # Probes in a row in which a node does not reach the store, while the driver does.


class Fault(NamedTuple):
    """Why a node cannot work, as the end of a sentence."""

    reason: str
    is_of_store: bool = False  # Then the store may be down for all, and the node be sound.


class NodeWatch:
    """Keeps unfit nodes from work, and tells the log and `lsam status` of them and of jobs that wait."""

    def __init__(self, records: Records, wait: float, uses_jax: bool) -> None:
        self.records, self.wait, self.uses_jax = records, wait, uses_jax
        self.unfit: dict[str, tuple[str, str]] = {}  # By a node's id, its name and its fault.
        self.served: set[Resources] = set()  # The kinds of job that some node has run.
        self._started, self._known = time.monotonic(), set(live_nodes())
        self._probed: set[str] = set()
        self._n_misses = Counter[str]()
        self._stuck_since: dict[Resources, float] = {}
        self._probes: dict[Any, tuple[str, float]] = {}  # Each one's node, and its start.
        self._store({"unfit": [], "waiting": []})

    @property
    def is_probing(self) -> bool:
        return bool(self._probes)

    def usable(self, resources: Resources) -> Nodes:
        return [found for node, found in live_nodes(resources).items() if node not in self.unfit]

    def exclude(self, node: str, fault: str) -> None:
        (about,) = (found for found in ray.nodes() if found["NodeID"] == node)
        name = f"{about['NodeManagerHostname']} ({about['NodeManagerAddress']}, id {node[:8]})"
        self.unfit.setdefault(node, (name, fault))

    def suspect_all(self) -> None:
        """Probe every node that has not been probed: Ray does not say where a worker failed to start."""
        self._known &= self._probed
        self.probe()

    def probe(self) -> None:
        """Probe the nodes that have joined, and read the answers that have come."""
        for node in live_nodes().keys() - self._known:
            call = _on_node(node, _node_fault, self.records.store.location, self.uses_jax)
            self._probes[call] = node, time.monotonic()
            self._known.add(node)
            self._probed.add(node)
        for call, (node, started) in list(self._probes.items()):
            is_ready = ray.wait([call], timeout=0)[0]
            fault = _answer(call, node) if is_ready else None
            if fault and fault.is_of_store and not self._is_cut_off(node):
                self._known.remove(node)  # It is probed again, for as long as the run waits for the store.
            elif fault:
                self.exclude(node, fault.reason)
            if is_ready or time.monotonic() - started > PROBE_SECONDS:
                del self._probes[call]

    def check_waiting(self, busy: Mapping[Resources, int]) -> bool:
        """Report the jobs that no node can run, and say whether all are such. `busy` counts those handed out.

        It raises once `wait` is over and all else is done, unless their nodes have worked and were then lost.
        """
        stuck = [kind for kind, n_jobs in busy.items() if n_jobs and not kind.count(self.usable(kind))]
        is_idle = bool(stuck) and len(stuck) == sum(map(bool, busy.values()))
        now = time.monotonic()
        self._stuck_since = {kind: self._stuck_since.get(kind, now) for kind in stuck}
        for kind, since in self._stuck_since.items() if is_idle or not self.wait else ():
            is_hopeless = kind not in self.served or kind.count(list(live_nodes(kind).values()))
            if is_hopeless and now - since >= self.wait:
                way_out = ["--gpus-per-trial 0 would run on CPUs."] * bool(kind.gpus)
                faults = [f"The node {name} is unfit: {fault}" for name, fault in self.unfit.values()]
                lack = f"No node that works has {kind}, after a wait of {self.wait:g} s."
                raise InputError(" ".join([lack, *way_out, *faults[:1]]))
        what = {True: "Jobs that train on a GPU", False: "Jobs that need no GPU"}
        self._tell([f"{what[bool(kind.gpus)]} wait for a node with {kind}." for kind in stuck])
        return is_idle

    def close(self) -> None:
        with suppress(StorageError):  # The run's own error says so.
            self._store(self._told | {"waiting": []}, has_ended=True)

    def _is_cut_off(self, node: str) -> bool:
        """Whether the node has several times in a row not reached a store that the driver reaches."""
        try:
            Store(self.records.store.location, patience=0).exists(f"{PLAN}.json")
            self._n_misses[node] += 1
        except StorageError:
            self._n_misses[node] = 0
        return self._n_misses[node] >= MAX_MISSES

    def _tell(self, waiting: list[str]) -> None:
        unfit = [f"The node {name} gets no more work, since {fault}" for name, fault in self.unfit.values()]
        news = {"unfit": unfit, "waiting": waiting}
        for line in (line for key, lines in news.items() for line in lines if line not in self._told[key]):
            logger.warning(f"{time.monotonic() - self._started:.0f} s in: {line}")
        if self._told["waiting"] and not waiting:
            logger.warning(f"{time.monotonic() - self._started:.0f} s in: No job waits for a node any more.")
        if news != self._told:
            self._store(news)

    def _store(self, news: dict[str, list[str]], has_ended: bool = False) -> None:
        self._told: dict[str, list[str]] = news
        self.records.put(
            CLUSTER,
            news | {"has_ended": has_ended, "time": time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime())},
        )


def worker_fault(location: str, has_card: bool, uses_jax: bool) -> str | None:
    """Why this process cannot work for the study at `location`. A remote store may be down, and return."""
    if not is_uri(location) and not Path(location, f"{PLAN}.json").exists():
        return f"it does not see the files in {location}."
    problem = uses_jax and ((has_card and card_problem()) or device_problem())
    return f"JAX cannot start there: {problem}" if problem else None


def check_storage(location: str) -> None:
    """Check that every node can read what the driver wrote to the store, and can write to it."""
    store, name = Store(location, patience=0), f"probes/{secrets.token_hex(8)}"
    store.write(name, name.encode())
    try:
        faults = _on_each_node(_storage_fault, location, name)
    finally:
        store.delete(name)
    for node in ray.nodes():
        if fault := faults.get(node["NodeID"]):
            raise StorageError(
                f"The node at {node['NodeManagerAddress']} is unfit: {fault.reason.rstrip('.')}. "
                "Give --out a shared mount or an s3:// address that every node can use."
            )


def clear_caches(site: Site) -> None:
    _on_each_node(_clear_cache, site, timeout=10)


def _on_each_node(function: Callable, *args: Any, timeout: float = PROBE_SECONDS) -> dict[str, Fault | None]:
    """Call `function` on each node, and return the answers that come: a node may be lost at any time."""
    calls = {_on_node(node, function, *args): node for node in live_nodes()}
    ready = ray.wait(list(calls), num_returns=len(calls), timeout=timeout)[0]
    return {calls[call]: _answer(call, calls[call]) for call in ready}


def _on_node(node: str, function: Callable, *args: Any) -> Any:
    task: Any = ray.remote(num_cpus=0, max_retries=0, max_calls=int(function is _node_fault))(function)
    return task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(*args)


def _answer(call: Any, node: str) -> Fault | None:
    try:
        return ray.get(call)
    except ray.exceptions.RayTaskError as error:
        return Fault(f"it cannot run lsam: {str(error.cause).strip().splitlines()[-1]}")
    except ray.exceptions.WorkerCrashedError:
        return Fault("a worker crashes there as it starts.") if node in live_nodes() else None
    except ray.exceptions.RayError:
        return None


def _node_fault(location: str, uses_jax: bool) -> Fault | None:
    os.environ.update(Resources().environment())
    try:
        Store(location, patience=PROBE_SECONDS / 4).exists(f"{PLAN}.json")
    except StorageError as error:
        return Fault(f"it cannot reach the store: {error}", is_of_store=True)
    return Fault(reason) if (reason := worker_fault(location, False, uses_jax)) else None


def _storage_fault(location: str, name: str) -> Fault | None:
    try:
        store = Store(location, patience=0)
        if store.read(name) != name.encode():
            return Fault(f"it does not see the files in {store}.")
        store.write(name, name.encode())
    except StorageError as error:
        return Fault(str(error), is_of_store=True)
    return None


def _clear_cache(site: Site) -> None:
    shutil.rmtree(site.cache, ignore_errors=True)
