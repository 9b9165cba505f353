"""Drives a `Leader` for as long as this worker holds the plan's partition."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial

from tailrace.coordination.actions import LeaderActions
from tailrace.coordination.formats import FormatError, Identity, Plan, Report, decode
from tailrace.coordination.leader import Leader
from tailrace.coordination.roster import Settings
from tailrace.coordination.threads import Threads
from tailrace.kafka.clients import IDLE_POLL
from tailrace.kafka.report_log import Received, ReportReader
from tailrace.kafka.supplier import ConfluentKafka
from tailrace.ports import KafkaTrouble, Superseded
from tailrace.times import wall_clock_ms

log = logging.getLogger(__name__)

_FIRST_COURTESY = 0.05
_LONGEST_COURTESY = 5.0
_GROUP_READ_SPACING = 0.1
_GROUP_STALE_AFTER = 2.0
_REPORTS_TO_REPLAY = 500


class Term:
    """The `Leader` belongs to one thread. The others pass it events through a queue, which also wakes it."""

    def __init__(self, kafka: ConfluentKafka, identity: Identity, settings: Settings, threads: Threads) -> None:
        self._kafka, self._threads = kafka, threads
        self._worker = identity.worker
        self._group = kafka.config.application_id
        self._leader = Leader(identity, settings, wall_clock_ms)
        self._events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._ended = threading.Event()
        self._admin = kafka.admin(cancelled=self._ended)
        self._group_changed = threading.Event()
        self._group_read_at = 0.0
        self._patience = 3 * settings.session_timeout
        self._own_threads: list[threading.Thread] = []
        self._courtesy = _FIRST_COURTESY
        self.retired_after: int | None = None
        """The last plan written before `retire` took effect."""

    def start(self) -> None:
        log.info("This worker is now the leader")
        jobs = {"leader": self._lead, "reports": self._read_reports, "group": self._read_group}
        self._own_threads = [
            self._threads.start(name, partial(self._attempt, job), self._ended) for name, job in jobs.items()
        ]

    @property
    def is_stuck(self) -> bool:
        """Whether another worker should have a try: the trouble may be with this one's network or clients."""
        return any(self._threads.seconds_in_trouble(thread) > self._patience for thread in self._own_threads)

    def end(self) -> None:
        self._ended.set()
        self._group_changed.set()
        self._events.put(lambda: None)

    def saw_plan(self, plan: Plan) -> None:
        self._events.put(partial(self._leader.saw_plan, plan))

    def suspect(self, incarnations: frozenset[str]) -> None:
        self._events.put(partial(setattr, self._leader.roster, "suspects", incarnations))

    def retire(self, on_done: Callable[[], None]) -> None:
        def between_actions() -> None:
            self.retired_after = self._leader.retire()
            on_done()

        self._events.put(between_actions)

    def rebalanced(self) -> None:
        self._group_changed.set()

    def _attempt(self, job: Callable[[], None]) -> None:
        try:
            job()
        except KafkaTrouble:
            # An admin client can go on asking a group's former coordinator for minutes.
            self._admin = self._kafka.admin(cancelled=self._ended)
            raise

    def _lead(self) -> None:
        with closing(LeaderActions(self._kafka, self._admin, self._ended)) as actions:
            try:
                while True:
                    while not self._events.empty():
                        self._events.get()()
                    if self._ended.is_set():
                        return
                    self._step(actions)
            finally:
                self._leader.failed()

    def _step(self, actions: LeaderActions) -> None:
        began, cpu_before = time.monotonic(), time.thread_time()
        action = self._leader.next_action(began)
        if action is None:
            self._threads.recovered()
            self._courtesy = _FIRST_COURTESY
            # With many workers, planning for each report would crowd out the data loop.
            self._ended.wait(2 * (time.thread_time() - cpu_before))
            try:
                self._events.get(timeout=max(0, self._leader.deadline(began) - time.monotonic()))()
            except queue.Empty:
                return
            return
        try:
            result = actions.perform(action)
        except Superseded:
            log.info("Someone else has written a plan, so this leader reads it afresh")
            self._leader.failed()
            # Opening the log fences the other writer in turn, so it is given ever longer to finish.
            self._ended.wait(self._courtesy)
            self._courtesy = min(2 * self._courtesy, _LONGEST_COURTESY)
        else:
            log.debug("%s took %.0f ms", type(action).__name__, 1000 * (time.monotonic() - began))
            self._leader.succeeded(action, time.monotonic(), result)

    def _read_reports(self) -> None:
        with closing(ReportReader(self._kafka.clients, self._admin, _REPORTS_TO_REPLAY)) as reader:
            announced = False
            while not self._ended.is_set():
                if reader.replayed and not announced:
                    self._events.put(self._leader.reports_replayed)
                    self._threads.recovered()
                    announced = True
                if received := reader.read(IDLE_POLL):
                    self._events.put(partial(self._note_reports, received, time.monotonic()))

    def _note_reports(self, received: Iterable[Received], now: float) -> None:
        for data, age in received:
            try:
                report = decode(data, Report)
            except FormatError as error:
                log.warning("Ignoring a report. %s", error)
                continue
            roster = self._leader.roster
            roster.note_report(report, now - age)
            if report.identity.worker not in (roster.group or ()) or now > self._group_read_at + _GROUP_STALE_AFTER:
                self._group_changed.set()

    def _read_group(self) -> None:
        """After each rebalance, and as reports come in. Never on a timer, which would go on asking in an outage."""
        known = None
        while not self._ended.is_set():
            self._group_changed.clear()
            workers = self._admin.members(self._group)
            self._group_read_at = time.monotonic()
            self._threads.recovered()
            # A list without the leader itself is from a coordinator that is still loading, or this term is over.
            if workers != known and self._worker in workers:
                known = workers
                self._events.put(partial(setattr, self._leader.roster, "group", workers))
            self._ended.wait(_GROUP_READ_SPACING)
            if not self._ended.is_set():
                self._group_changed.wait()
