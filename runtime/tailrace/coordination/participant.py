"""A worker's part in coordination, as its data loop sees it: a `Follower`, and the lock around it.

A subclass brings it plans and carries its reports. `Coordinator` does that with threads, and the one in
`tailrace.testing` a step at a time.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from tailrace.config import Config
from tailrace.coordination.assignment import Assignment, Holdings
from tailrace.coordination.follower import Follower
from tailrace.coordination.formats import Identity, Offer, Plan, Report, Verdict
from tailrace.coordination.lease import Lease
from tailrace.coordination.roster import Settings
from tailrace.coordination.upgrades import check_upgrade, layout_of, lock_document
from tailrace.ports import Admin, Kafka, KafkaTrouble, Ports
from tailrace.topology import Blueprint, Partitioning

_Producer = TypeVar("_Producer")

FAREWELL_TIMEOUT = 5.0
"""How long a stopped worker waits for the plan to record that."""


class Participant(ABC):
    """Tells a data loop what to run. `wake` is called, from any thread, when `poll` has something new."""

    def __init__(
        self,
        config: Config,
        blueprint: Blueprint,
        identity: Identity,
        wake: Callable[[], None],
        ports: Ports,
        default_heartbeat_ms: int,
    ) -> None:
        self._config, self._blueprint, self._identity, self._wake = config, blueprint, identity, wake
        self._clock = ports.clock
        self._settings = Settings(
            standby_replicas=config.standby_replicas,
            acceptable_lag=config.acceptable_recovery_lag,
            max_warmups=config.max_warmup_replicas,
            session_timeout=config.session_timeout_ms / 1000,
            report_interval=min(5.0, config.session_timeout_ms / 2000),
        )
        lock = blueprint.lock()
        self._follower = Follower(
            config.application_id, identity, lock.fingerprint, lock_document(lock), self._settings, ports.random_id
        )
        self._lease = Lease(self._settings, (config.heartbeat_interval_ms or default_heartbeat_ms) / 1000)
        self._changed = threading.Condition()  # guards the follower and the lease

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def poll(self) -> Assignment | None:
        """What to run. Calling it also shows that the data loop is alive."""

    @abstractmethod
    def close(self, *, leave: bool = True) -> None:
        """Stop. With `leave=False` the worker keeps its place, as in a restart, until its session times out."""

    @property
    @abstractmethod
    def is_leader(self) -> bool: ...

    @property
    @abstractmethod
    def trouble(self) -> KafkaTrouble | None:
        """What coordination is waiting out, such as an unreachable broker or a missing ACL."""

    @abstractmethod
    def _send(self, report: Report) -> None:
        """Must not block."""

    @property
    def assignment(self) -> Assignment | None:
        return self._follower.assignment

    @property
    def holds_lease(self) -> bool:
        """Whether an `assignment` that is read after this is known to be in force."""
        return self._lease.holds(self._clock.monotonic())

    @property
    def seconds_unheard(self) -> float:
        """Since Kafka last answered the lease's question, which is asked every second. It is 0 before the first."""
        heard_at = self._lease.heard_at
        return 0.0 if heard_at is None else self._clock.monotonic() - heard_at

    def open_incarnation(self, opener: Callable[[str], _Producer]) -> _Producer:
        """Start a new incarnation, once the last one's tasks are dropped. `opener` must initialise its producer."""
        with self._updating() as follower:
            incarnation = follower.begin_incarnation()
        producer = opener(incarnation)
        with self._updating() as follower:
            follower.opened(incarnation, self._clock.monotonic())
        return producer

    def offer(
        self,
        epoch: int,
        partitioning: Partitioning,
        topic_ids: Mapping[str, str],
        global_starts: Mapping[str, tuple[int, ...]] | None = None,
    ) -> None:
        """Ask for tasks, having checked the topics under the plan's `epoch`."""
        offer = Offer(epoch, layout_of(self._blueprint, partitioning), dict(topic_ids), dict(global_starts or {}))
        with self._updating() as follower:
            follower.offered(offer)

    def withdraw(self) -> None:
        """Ask for no tasks until the next `offer`."""
        with self._updating() as follower:
            follower.offered(None)

    def report(self, holdings: Holdings) -> None:
        with self._updating() as follower:
            follower.held(holdings)

    def drain(self) -> None:
        """Have this worker's tasks moved, each as soon as a copy elsewhere has caught up."""
        with self._updating() as follower:
            if follower.phase == "running":
                follower.phase = "draining"

    @contextmanager
    def _updating(self) -> Iterator[Follower]:
        """Change the follower, and then act on whatever follows from that."""
        follower = self._follower
        with self._changed:
            before = follower.assignment
            yield follower
            if (report := follower.report_due(self._clock.monotonic())) is not None:
                self._send(report)
            changed = follower.assignment is not before
            if changed or follower.assignment is None or follower.must_raise_version:
                self._changed.notify_all()
        if changed:
            self._wake()

    def _verdict_on(self, plan: Plan, kafka: Kafka, admin: Admin) -> Verdict:
        """Whether this worker's code fits the plan's state. It blocks."""
        left_over, at_work = self._follower.has_been_current, self._follower.is_at_work
        return check_upgrade(kafka, admin, self._blueprint, plan, left_over=left_over, at_work=at_work)

    def _has_said_farewell(self, retired_after: int | None) -> bool:
        """Whether a stopped worker may leave. If it leads, `retired_after` is its last plan before it retired."""
        plan = self._follower.plan
        if self.is_leader and plan is not None and (retired_after is None or plan.number < retired_after):
            return False  # a plan that grants this worker tasks may be on its way
        return self._follower.may_leave(self.is_leader)
