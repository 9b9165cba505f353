"""The real `Follower` and `Leader` on a cluster in memory. What `Coordinator` does on threads is a method each."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from tailrace.config import Config
from tailrace.coordination.actions import LeaderActions
from tailrace.coordination.assignment import Assignment
from tailrace.coordination.formats import Identity, Plan, Report, decode, encode
from tailrace.coordination.leader import Leader
from tailrace.coordination.participant import FAREWELL_TIMEOUT, Participant
from tailrace.coordination.upgrades import raise_plan_version
from tailrace.ports import KafkaTrouble, Ports, Superseded, plan_topic, report_topic
from tailrace.testing.memory.cluster import MemoryCluster
from tailrace.testing.memory.log import Message
from tailrace.testing.memory.system import WouldWait
from tailrace.topology import Blueprint

_HEARTBEAT_MS = 100


@dataclass
class _Term:
    leader: Leader
    actions: LeaderActions
    began_at_report: int
    """The reports below this offset were written before the term."""
    reports_read: int = 0
    retired_after: int | None = None


class SteppedCoordinator(Participant):
    def __init__(
        self,
        cluster: MemoryCluster,
        ports: Ports,
        config: Config,
        blueprint: Blueprint,
        identity: Identity,
        wake: Callable[[], None],
    ) -> None:
        super().__init__(config, blueprint, identity, wake, ports, _HEARTBEAT_MS)
        self.suspects: frozenset[str] = frozenset()
        """The incarnations that it takes for dead, rightly or not, as when a peer's connection closes."""
        self.is_closed = False
        self._cluster, self._group = cluster, cluster.groups[config.application_id]
        self._kafka = ports.connect(config)
        self._admin = self._kafka.admin()
        self._plans, self._reports = plan_topic(config), report_topic(config.application_id)
        self._plans_read = 0
        self._term: _Term | None = None
        self._trouble: KafkaTrouble | None = None
        self._leave_by: float | None = None

    def start(self) -> None:
        for topic in (self._plans, self._reports):
            self._cluster.create_topic(topic.name, topic.partitions, topic.config)

    def poll(self) -> Assignment | None:
        return self._follower.assignment

    def close(self, *, leave: bool = True) -> None:
        """It does not wait. One that leaves must be stepped on until `is_closed`."""
        if leave and self._follower.assignment is not None:
            with self._updating() as follower:
                follower.phase = "stopped"
            self._leave_by = self._clock.monotonic() + FAREWELL_TIMEOUT
        else:
            self._end(leave=leave)

    @property
    def is_leader(self) -> bool:
        return self._term is not None

    @property
    def trouble(self) -> KafkaTrouble | None:
        return self._trouble

    def step(self) -> None:
        """Everything that there is to do, in one go."""
        self.heartbeat()
        self.follow()
        while self.lead():
            pass
        self.follow()

    def heartbeat(self) -> None:
        """Only this tells a worker that it now leads, or no longer does."""
        if self.is_closed:
            return
        self._group.heartbeat(self._identity.worker, self._settings.session_timeout)
        if self._group.leader != self._identity.worker:
            self._term = None
        elif self._term is None:
            leader = Leader(self._identity, self._settings, self._clock.wall_ms)
            actions = LeaderActions(self._kafka, self._admin, threading.Event())
            self._term = _Term(leader, actions, self._cluster.topics[self._reports.name].logs[0].end)

    def follow(self) -> None:
        """Read the new plans, check the code against them, send a report if one is due, and leave if it may."""
        if self.is_closed:
            return
        log = self._cluster.topics[self._plans.name].logs[0]
        unread = log.read(self._plans_read)
        with self._updating() as follower:
            for message in unread[-1:] if follower.plan is None else unread:
                follower.saw_plan(decode(message.value() or b"", Plan))
            self._plans_read = log.stable_end
            self._lease.log_ended_at(log.stable_end, asked_at=self._clock.monotonic())
            self._lease.read_up_to(log.stable_end)
        self._check_upgrade()
        self._raise_plan_version()
        if self._leave_by is not None and (self.may_leave() or self._clock.monotonic() > self._leave_by):
            self._end(leave=True)

    def may_leave(self) -> bool:
        return self._has_said_farewell(None if self._term is None else self._term.retired_after)

    def lead(self) -> bool:
        """Carry out the leader's next action. Returns False if there is none, or it has failed."""
        if (term := self._term) is None:
            return False
        self._inform(term)
        if (action := term.leader.next_action(self._clock.monotonic())) is None:
            return False
        try:
            result = term.actions.perform(action)
        except WouldWait:
            return False
        except (Superseded, KafkaTrouble) as failure:
            self._trouble = failure if isinstance(failure, KafkaTrouble) else None
            term.leader.failed()
            return False
        self._trouble = None
        term.leader.succeeded(action, self._clock.monotonic(), result)
        return True

    def _send(self, report: Report) -> None:
        if not self.is_closed:
            self._cluster.write(self._reports.name, self._identity.worker.encode(), encode(report))

    def _check_upgrade(self) -> None:
        if (plan := self._follower.plan_to_check()) is None:
            return
        try:
            verdict = self._verdict_on(plan, self._kafka, self._admin)
        except KafkaTrouble as trouble:
            self._trouble = trouble
            return
        self._trouble = None
        with self._updating() as follower:
            follower.checked(verdict, plan)

    def _raise_plan_version(self) -> None:
        if self._follower.must_raise_version:
            with suppress(Superseded, KafkaTrouble, WouldWait):  # the next step tries again
                raise_plan_version(self._kafka, self._admin, threading.Event(), self._follower.version_for_tasks)

    def _inform(self, term: _Term) -> None:
        leader, log = term.leader, self._cluster.topics[self._reports.name].logs[0]
        if self._follower.plan is not None:
            leader.saw_plan(self._follower.plan)
        if self._follower.phase == "stopped" and term.retired_after is None:
            term.retired_after = leader.retire()
        for message in log.read(term.reports_read):
            heard_at = self._clock.monotonic() - (self._age(message) if message.offset() < term.began_at_report else 0)
            leader.roster.note_report(decode(message.value() or b"", Report), heard_at)
        term.reports_read = log.end
        leader.reports_replayed()
        leader.roster.suspects = self.suspects
        # A list without the leader itself means that this term is over, which it has yet to hear.
        if self._identity.worker in (members := frozenset(self._group.members)):
            leader.roster.group = members

    def _age(self, report: Message) -> float:
        return max(self._clock.wall_ms() - report.timestamp()[1], 0) / 1000

    def _end(self, *, leave: bool) -> None:
        self.is_closed, self._term = True, None
        if leave:
            self._group.leave(self._identity.worker)
