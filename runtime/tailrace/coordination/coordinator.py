"""A worker's part in coordination: the threads and clients around a `Follower`, and a `Term` while it leads."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import TypeVar

from tailrace.config import Config
from tailrace.coordination.assignment import Assignment, Holdings
from tailrace.coordination.follower import Follower
from tailrace.coordination.formats import Identity, Offer, Plan, decode, encode
from tailrace.coordination.lease import Lease
from tailrace.coordination.peers import PeerWatch
from tailrace.coordination.roster import Settings
from tailrace.coordination.term import Term
from tailrace.coordination.threads import Threads
from tailrace.coordination.upgrades import check_upgrade, layout_of, lock_document
from tailrace.kafka.admin import Admin
from tailrace.kafka.clients import IDLE_POLL, Clients
from tailrace.kafka.membership import HEARTBEAT_INTERVAL_MS, Displaced, Membership, evict
from tailrace.kafka.plan_log import PlanReader, plan_topic
from tailrace.kafka.report_log import ReportWriter, report_topic
from tailrace.kafka.trouble import KafkaTrouble
from tailrace.topology import Blueprint, Partitioning

log = logging.getLogger(__name__)

_Producer = TypeVar("_Producer")

_POLL = HEARTBEAT_INTERVAL_MS / 1000  # a member sends heartbeats no more often than it is polled
_LONGEST_RENEWAL_PAUSE = 1.0
_FAREWELL_TIMEOUT = 5.0
_ABSENCE = 1.0  # long enough for the others to choose a leader among themselves


class Coordinator:
    """Tells a data loop what to run. `wake` is called, from any thread, when `poll` has something new."""

    def __init__(
        self, config: Config, blueprint: Blueprint, identity: Identity, wake: Callable[[], None] = lambda: None
    ) -> None:
        self._config, self._blueprint, self._identity, self._wake = config, blueprint, identity, wake
        self._settings = Settings(
            standby_replicas=config.standby_replicas,
            acceptable_lag=config.acceptable_recovery_lag,
            max_warmups=config.max_warmup_replicas,
            session_timeout=config.session_timeout_ms / 1000,
            report_interval=min(5.0, config.session_timeout_ms / 2000),
        )
        lock, random_id = blueprint.lock(), partial(secrets.token_hex, 6)
        self._follower = Follower(
            config.application_id, identity, lock.fingerprint, lock_document(lock), self._settings, random_id
        )
        self._lease = Lease(self._settings, (config.heartbeat_interval_ms or HEARTBEAT_INTERVAL_MS) / 1000)
        self._changed = threading.Condition()  # guards the follower, the lease, the report writer and the term
        self._closed = threading.Event()
        self._topics_exist = threading.Event()
        self._threads = Threads(on_failure=wake)
        self._clients = Clients(config)
        self._admin = Admin(self._clients, cancelled=self._closed)
        self._reports = ReportWriter(self._clients)
        self._peers: PeerWatch | None = None
        self._member: threading.Thread | None = None
        self._term: Term | None = None
        self._suspects: frozenset[str] = frozenset()
        self._evicted: set[str] = set()
        self._leave = True
        self._last_polled = time.monotonic()

    def start(self) -> None:
        self._peers = PeerWatch(self._identity.host, self._suspect)
        self._follower.peer_port = self._peers.port
        self._last_polled = time.monotonic()
        self._threads.start("peers", self._peers.run, self._closed)
        self._threads.start("plans", self._follow_plans, self._closed)
        self._threads.start("lease", self._renew_lease, self._closed)
        self._member = self._threads.start("member", self._stay_in_group, self._closed)
        self._threads.start("upgrades", self._check_upgrades, self._closed)

    def poll(self) -> Assignment | None:
        """What to run. A worker that does not call this for `max.poll.interval.ms` leaves the group."""
        self._last_polled = time.monotonic()
        if self._threads.failure is not None:
            raise self._threads.failure
        return self._follower.assignment

    @property
    def assignment(self) -> Assignment | None:
        return self._follower.assignment

    @property
    def holds_lease(self) -> bool:
        """Whether an `assignment` that is read after this is known to be in force."""
        return self._lease.holds(time.monotonic())

    @property
    def is_leader(self) -> bool:
        return self._term is not None

    @property
    def trouble(self) -> KafkaTrouble | None:
        """What coordination is waiting out, such as an unreachable broker or a missing ACL."""
        return self._threads.trouble or self._reports.trouble

    def open_incarnation(self, opener: Callable[[str], _Producer]) -> _Producer:
        """Start a new incarnation, once the last one's tasks are dropped. `opener` must initialise its producer."""
        with self._updating() as follower:
            incarnation = follower.begin_incarnation()
        producer = opener(incarnation)
        with self._updating() as follower:
            follower.opened(incarnation, time.monotonic())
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

    def close(self, *, leave: bool = True) -> None:
        """Stop. With `leave=False` the worker keeps its place, as in a restart, until its session times out."""
        if self._closed.is_set():
            return
        if leave and self._follower.assignment is not None:
            with self._updating() as follower:
                follower.phase = "stopped"
                if self._term is not None:
                    self._term.retire(self._notify)
            with self._changed:
                self._changed.wait_for(self._may_leave, _FAREWELL_TIMEOUT)
                self._reports.flush(0.5)
        with self._changed:
            self._leave = leave
            self._closed.set()
            self._reports.discard()
            self._changed.notify_all()
        self._topics_exist.set()
        deadline = time.monotonic() + _FAREWELL_TIMEOUT
        if self._member is not None:
            self._member.join(_FAREWELL_TIMEOUT)  # first, or peers that are a plan behind would take it for dead
        if self._peers is not None:
            self._peers.stop()
        self._threads.join(deadline - time.monotonic())

    def _may_leave(self) -> bool:
        term, plan = self._term, self._follower.plan
        if self._threads.failure is not None:
            return True
        if term is not None and plan is not None and (term.retired_after is None or plan.number < term.retired_after):
            return False  # a plan that grants this worker tasks may be on its way
        return self._follower.may_leave(self.is_leader)

    def _notify(self) -> None:
        with self._changed:
            self._changed.notify_all()

    @contextmanager
    def _updating(self) -> Iterator[Follower]:
        """Change the follower, and then act on whatever follows from that."""
        follower = self._follower
        with self._changed:
            before = follower.assignment
            yield follower
            if not self._closed.is_set() and (report := follower.report_due(time.monotonic())) is not None:
                self._reports.send(self._identity.worker, encode(report))
            changed = follower.assignment is not before
            if changed or follower.assignment is None:
                self._changed.notify_all()
        if changed:
            self._wake()

    def _follow_plans(self) -> None:
        with closing(PlanReader(self._clients, self._admin, self._closed, following=True)) as reader:
            topics = (plan_topic(self._config), report_topic(self._config.application_id))
            existing = self._admin.describe(topic.name for topic in topics)
            missing = [topic for topic in topics if topic.name not in existing]
            self._admin.create(missing, inputs=self._blueprint.input_topics)
            self._topics_exist.set()
            asked_at = time.monotonic()
            data = reader.latest(stable=True)
            with self._changed:  # so that no task can start before the first lease
                self._lease.log_ended_at(reader.position, asked_at=asked_at)
            self._threads.recovered()
            while not self._closed.is_set():
                position = reader.position
                with self._updating() as follower:  # with no new plan, this sends the periodic report
                    if data is not None:
                        self._see(follower, decode(data, Plan))
                    self._lease.read_up_to(position)
                data = reader.next(IDLE_POLL)

    def _renew_lease(self) -> None:
        log_of_plans = plan_topic(self._config).name, 0
        # Its own, so that a broker that has gone silent is given up on while the lease lasts.
        admin = Admin(self._clients, timeout=self._lease.duration / 2, cancelled=self._closed)
        self._topics_exist.wait()
        while not self._closed.is_set():
            asked_at = time.monotonic()
            with suppress(KafkaTrouble):  # the other threads report it
                end = admin.end_offsets([log_of_plans], stable=True)[log_of_plans]
                with self._changed:
                    self._lease.log_ended_at(end, asked_at=asked_at)
            self._closed.wait(min(self._lease.duration / 4, _LONGEST_RENEWAL_PAUSE))

    def _see(self, follower: Follower, plan: Plan) -> None:
        follower.saw_plan(plan)
        if self._term is not None:
            self._term.saw_plan(plan)
        assert self._peers is not None
        self._peers.watch(
            {
                member.incarnation: (member.identity.host, member.peer_port)
                for member in plan.members
                if member.peer_port is not None and member.identity.worker != self._identity.worker
            }
        )

    def _check_upgrades(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed.is_set() or self._follower.plan_to_check() is not None)
                plan = self._follower.plan_to_check()
            if plan is None or self._closed.is_set():
                return
            left_over, at_work = self._follower.has_been_current, self._follower.is_at_work
            verdict = check_upgrade(
                self._clients, self._admin, self._blueprint, plan, left_over=left_over, at_work=at_work
            )
            self._threads.recovered()
            with self._updating() as follower:
                follower.checked(verdict, plan)

    def _stay_in_group(self) -> None:
        self._topics_exist.wait()
        while not self._closed.is_set():
            if self._stalled():
                self._closed.wait(_POLL)
                continue
            membership = Membership(self._clients, self._identity.worker, self._rebalanced)
            leave, reason = False, None
            try:
                while not self._closed.is_set() and (reason := self._reason_to_leave()) is None:
                    membership.poll(_POLL)
                    if membership.joined:
                        self._threads.recovered()
                leave = self._leave
            except Displaced:
                log.warning(
                    "Another process joined as worker %s. If this keeps happening, a state directory has been copied",
                    self._identity.worker,
                )
                self._closed.wait(_POLL)
            finally:
                self._rebalanced(False)
                membership.close(leave=leave)
            if reason is not None:
                log.error("This worker has left the group for now: %s", reason)
                self._closed.wait(_ABSENCE)

    def _reason_to_leave(self) -> str | None:
        if self._stalled():
            return "its data loop has not turned for max.poll.interval.ms, so its tasks go to other workers"
        if (term := self._term) is not None and term.is_stuck:
            return f"it cannot lead, and another may be able to. {self._threads.trouble}"
        return None

    def _stalled(self) -> bool:
        return time.monotonic() - self._last_polled > self._config.max_poll_interval_ms / 1000

    def _rebalanced(self, holding: bool) -> None:
        with self._changed:
            if self._term is not None and holding:
                self._term.rebalanced()
            elif self._term is not None:
                self._term.end()
                self._term = None
            elif holding and not self._closed.is_set():
                self._term = Term(self._clients, self._identity, self._settings, self._threads)
                self._term.suspect(self._suspects)
                if self._follower.phase == "stopped":
                    self._term.retire(self._notify)
                if self._follower.plan is not None:
                    self._term.saw_plan(self._follower.plan)
                self._term.start()

    def _suspect(self, suspects: frozenset[str]) -> None:
        with self._changed:
            self._suspects = suspects
            if self._term is not None:
                self._term.suspect(suspects)
            self._evicted &= suspects
            for member in self._follower.to_evict(suspects):
                if member.incarnation not in self._evicted and not self._closed.is_set():
                    self._evicted.add(member.incarnation)
                    log.info("Worker %s has died, so it is being taken out of the group", member.identity.worker)
                    self._threads.start("evict", partial(self._evict, member.identity.worker), self._closed)

    def _evict(self, worker: str) -> None:
        try:
            evict(self._clients, worker, self._closed)
        except KafkaTrouble as trouble:
            # Not tried again: by then the worker may be back, and its session times out anyway.
            log.info("Could not take worker %s out of the group: %s", worker, trouble)
