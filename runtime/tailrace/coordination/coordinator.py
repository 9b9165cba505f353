"""The threads and clients that keep a `Participant` in touch with Kafka, and run a `Term` while it leads."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from tailrace.config import Config
from tailrace.coordination.assignment import Assignment
from tailrace.coordination.follower import Follower
from tailrace.coordination.formats import Identity, NewerFormatError, Plan, Report, decode, encode
from tailrace.coordination.participant import FAREWELL_TIMEOUT, Participant
from tailrace.coordination.peers import PeerWatch
from tailrace.coordination.term import Term
from tailrace.coordination.threads import Threads
from tailrace.coordination.upgrades import raise_plan_version
from tailrace.kafka.admin import Admin
from tailrace.kafka.clients import IDLE_POLL
from tailrace.kafka.membership import HEARTBEAT_INTERVAL_MS, Displaced, Membership, evict
from tailrace.kafka.plan_log import PlanReader
from tailrace.kafka.report_log import ReportWriter
from tailrace.kafka.supplier import ConfluentKafka
from tailrace.ports import KafkaTrouble, Ports, Superseded, plan_topic, report_topic
from tailrace.topology import Blueprint

log = logging.getLogger(__name__)

_POLL = HEARTBEAT_INTERVAL_MS / 1000  # a member sends heartbeats no more often than it is polled
_LONGEST_RENEWAL_PAUSE = 1.0
_RAISE_PAUSE = 1.0
_ABSENCE = 1.0  # long enough for the others to choose a leader among themselves


class Coordinator(Participant):
    """The follower's lock also guards the report writer and the term."""

    def __init__(
        self, config: Config, blueprint: Blueprint, identity: Identity, wake: Callable[[], None] = lambda: None
    ) -> None:
        super().__init__(config, blueprint, identity, wake, Ports(ConfluentKafka), HEARTBEAT_INTERVAL_MS)
        self._closed = threading.Event()
        self._topics_exist = threading.Event()
        self._threads = Threads(on_failure=wake)
        self._kafka = ConfluentKafka(config)
        self._clients, self._admin = self._kafka.clients, self._kafka.admin(cancelled=self._closed)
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
    def is_leader(self) -> bool:
        return self._term is not None

    @property
    def trouble(self) -> KafkaTrouble | None:
        """What coordination is waiting out, such as an unreachable broker or a missing ACL."""
        return self._threads.trouble or self._reports.trouble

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
                self._changed.wait_for(self._may_leave, FAREWELL_TIMEOUT)
                self._reports.flush(0.5)
        with self._changed:
            # One that cannot read the plan cannot lead either, and must not keep its place in case it is chosen.
            self._leave = leave or isinstance(self._threads.failure, NewerFormatError)
            self._closed.set()
            self._reports.discard()
            self._changed.notify_all()
        self._topics_exist.set()
        deadline = time.monotonic() + FAREWELL_TIMEOUT
        if self._member is not None:
            self._member.join(FAREWELL_TIMEOUT)  # first, or peers that are a plan behind would take it for dead
        if self._peers is not None:
            self._peers.stop()
        self._threads.join(deadline - time.monotonic())

    def _may_leave(self) -> bool:
        term = self._term
        return self._threads.failure is not None or self._has_said_farewell(
            None if term is None else term.retired_after
        )

    def _notify(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _send(self, report: Report) -> None:
        if not self._closed.is_set():
            self._reports.send(self._identity.worker, encode(report))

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
        follower = self._follower
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._closed.is_set() or follower.must_raise_version or follower.plan_to_check() is not None
                )
                plan = follower.plan_to_check()
            if self._closed.is_set():
                return
            if plan is None:
                self._raise_plan_version()
                continue
            verdict = self._verdict_on(plan, self._kafka, self._admin)
            self._threads.recovered()
            with self._updating():
                follower.checked(verdict, plan)

    def _raise_plan_version(self) -> None:
        with suppress(Superseded):
            raise_plan_version(self._kafka, self._admin, self._closed, self._follower.version_for_tasks)
        self._threads.recovered()
        with self._changed:  # another try fences the leader again, so first hear how this one went
            self._changed.wait_for(lambda: self._closed.is_set() or not self._follower.must_raise_version, _RAISE_PAUSE)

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
                self._term = Term(self._kafka, self._identity, self._settings, self._threads)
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
