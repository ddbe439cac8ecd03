"""Run a plan's jobs one after another in this process, with no Ray."""

from collections.abc import Iterator

from lsam.study.agenda import Agenda
from lsam.study.events import Event
from lsam.study.jobs import Job
from lsam.study.plan import Plan
from lsam.study.search import MakeScheduler
from lsam.study.worker import Site, Worker


def run_serially(plan: Plan, site: Site, make_scheduler: MakeScheduler) -> Iterator[tuple[Job, Event]]:
    """Yield each event before it is stored, so a caller that stops leaves what a killed driver would."""
    worker = Worker(site)
    plan.publish(worker.records)
    agenda = Agenda(plan, worker.records, make_scheduler)
    while job := agenda.next_job(False, 1) or agenda.next_job(True, 1):
        for event in worker.run(job):
            yield job, event
            if agenda.on_event(job, event):
                break
