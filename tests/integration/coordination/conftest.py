import threading
from contextlib import suppress

import pytest

from tailrace.config import Config
from tailrace.coordination.administration import read_plan
from tailrace.coordination.formats import Plan, Report, decode
from tailrace.kafka.clients import Clients
from tailrace.kafka.membership import Displaced, Membership, evict
from tests.harness.ledger import TOPOLOGY, Ledger
from tests.harness.waiting import wait_until
from tests.harness.workers import App

NEVER = 600_000
"""A timeout longer than any test waits, so that what happens cannot be due to it."""


class Deployment(App):
    """The ledger application, unless another topology is given."""

    def __init__(self, kafka, directory, properties, topology=TOPOLOGY, ledger=None):
        self.ledger = ledger or Ledger(kafka, partitions=2)
        properties = {"session.timeout.ms": NEVER, "max.poll.interval.ms": NEVER, **properties}
        super().__init__(kafka.bootstrap, directory, topology, properties, **self.ledger.topics)
        self.config = Config.parse(self.properties)

    def plan(self):
        return read_plan(self.config)

    def evict(self, worker):
        evict(Clients(self.config), worker, threading.Event())

    def displace(self, worker, noticed):
        """Holds the worker's place until it has noticed. Between two heartbeats it would merely rejoin."""
        stand_in = Membership(Clients(self.config), worker, lambda _holding: None)

        def hold():
            with suppress(Displaced):
                stand_in.poll(0.05)
            return noticed()

        try:
            wait_until(hold, "the worker to notice")
        finally:
            stand_in.close(leave=True)

    def every_plan(self):
        return [decode(message.value(), Plan) for message in self.ledger.kafka.read(f"{self.id}-plan")]

    def last_report(self, worker):
        reports = (decode(message.value(), Report) for message in self.ledger.kafka.read(f"{self.id}-reports"))
        return [report for report in reports if report.identity.worker == worker][-1]

    def wait_for_plan(self, condition, what):
        __tracebackhide__ = True
        return wait_until(lambda: (plan := self.plan()) is not None and condition(plan) and plan, what, interval=0.1)

    def wait_until_shared_by(self, *pods):
        """Wait until these pods run every task, evenly, and all their copies have caught up."""
        __tracebackhide__ = True

        def shared():
            statuses = [pod.status() for pod in pods]
            assert all(status.ready and all(worker.settled for worker in status.workers) for status in statuses)
            assert {task.state for status in statuses for task in status.tasks} == {"running"}
            loads = [len(status.active_tasks) for status in statuses]
            return sum(loads) == statuses[0].task_count and max(loads) - min(loads) <= 1

        wait_until(shared, f"{[pod.name for pod in pods]} to share the tasks", ignoring=(OSError,))

    def assert_exact(self):
        audit = self.ledger.final_audit()
        assert audit.exact, audit


@pytest.fixture
def deploy(kafka, tmp_path):
    made = []

    def make(properties=None, **options):
        made.append(Deployment(kafka, tmp_path / f"app-{len(made)}", properties or {}, **options))
        return made[-1]

    yield make
    for each in made:
        each.__exit__()
