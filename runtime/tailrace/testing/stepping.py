"""How the test driver steps its worker: every task in turn, and a commit only when it says so."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tailrace.config import Config
from tailrace.coordination.offset_notes import notes_of, with_notes
from tailrace.coordination.rewinding import afresh
from tailrace.engine.blueprints import written_topics
from tailrace.engine.restore.state_directory import StateDirectory
from tailrace.engine.task.attempt import TaskOptions
from tailrace.engine.task.stream_task import StreamTask
from tailrace.engine.task_manager import ManagedTask
from tailrace.engine.worker import Session
from tailrace.errors import StateError
from tailrace.ports import start_on_event_loop
from tailrace.spec.status import Severity
from tailrace.state.offset_metadata import encode_metadata
from tailrace.testing.memory import MemoryCluster, SimulatedClock, SteppedWorker
from tailrace.times import NEVER
from tailrace.topology import Topology

_EVERYTHING = 1 << 62
_MOST_STEPS = 50  # a start takes about five
_KEEP_FOR_EVER = {"retention.ms": "-1", "delete.retention.ms": str(NEVER)}


class SoleWorker:
    """The only worker of an application, with a cluster of its own in which the user's topics appear as needed."""

    def __init__(
        self, topology: Topology, config: Config, partitions: int | Mapping[str, int], now_ms: int | None
    ) -> None:
        """Without `now_ms` the wall clock starts at 0, and no record counts as ahead of it."""
        # No record is ever on its way, so there is nothing to wait for. A user's async function may do real I/O.
        options = TaskOptions.of(config, start_on_event_loop)
        options = replace(
            options, max_task_idle_ms=0, epoch_stand_in=0, idle_tick_ms=1, quiet_ms=0, knows_present=now_ms is not None
        )
        self.cluster = MemoryCluster(SimulatedClock(now_ms or 0))
        self._config, self._stepped = config, SteppedWorker(self.cluster, topology, config, options)
        self.blueprint, self.counters = self._stepped.worker.blueprint, self._stepped.worker.counters
        self._counts, self._default_count = ({}, partitions) if isinstance(partitions, int) else (partitions, 1)
        self._topics_changed = False
        self._running: list[ManagedTask] | None = None  # every task, once all have started
        self._awaits_upstream = any(sub.idle_ms is not None and sub.upstream for sub in self.blueprint.subtopologies)
        named = [*self.blueprint.input_topics, *written_topics(self.blueprint, config), *self._counts]
        self.blueprint.partitioning({topic: self.partitions(topic) for topic in named})  # raises if they do not fit
        for topic in (*named, config.dead_letter_topic):
            self.ensure_topic(topic)

    def partitions(self, topic: str) -> int:
        found = self.cluster.topics.get(topic)
        return self._counts.get(topic, self._default_count) if found is None else len(found.logs)

    def ensure_topic(self, name: str) -> None:
        """Create one of the user's topics. It is read from its start, whatever `auto.offset.reset` says."""
        if name in self.cluster.topics or name in self.blueprint.internal_topics:
            return
        topic = self.cluster.create_topic(name, self.partitions(name), _KEEP_FOR_EVER)
        if any(sub.source_node(name) for sub in self.blueprint.subtopologies):
            starts = {(name, number): afresh(0, topic.id) for number in range(len(topic.logs))}
            self.cluster.offsets[self._config.application_id] |= starts
            self._topics_changed = True

    def start(self) -> Session:
        """Starts the worker if it is not running, and steps it until it runs every task on the present topics."""
        if self._stepped.session is None:
            self._stepped.start()
        session = self._stepped.session
        assert session is not None
        running = self._running
        if running is None or self._topics_changed or not all(each.lifecycle.may_process for each in running):
            self._start_tasks(session)
        return session

    @property
    def tasks(self) -> list[StreamTask]:
        self.start()
        return [managed.task for managed in self._running or () if managed.task is not None]

    def process(self, limit: int | None) -> int:
        """Gives each task a turn of up to `limit` records, and commits nothing. An abort counts as progress."""
        session = self.start()
        session.loop.follow_plan()  # which brings the global stores up to date
        self.start()  # again, if the last commit has found that keys must move
        if self._awaits_upstream or any(task.awaits_preloaded_rows for task in self.tasks):
            self._look_at_topics(session)
        taken = session.loop.process(_EVERYTHING if limit is None else limit)
        return 1 if taken is None else taken

    def commit(self) -> bool:
        """Whether there was anything to commit."""
        return self.start().loop.commit() is not False

    def settle(self) -> None:
        """Runs until nothing is left to do, and raises the failure that has stopped a task, if one has."""
        while self.process(1) | self.commit():
            self._require_no_commit_problem()
        for task in self.tasks:
            if task.failure is not None:
                raise task.failure.as_error()

    def advance(self, milliseconds: int) -> None:
        self.start()
        self.cluster.clock.advance(milliseconds)

    def set_clocks(self, topic: str, time: int, marks: Mapping[str, int]) -> None:
        """Those of the task that reads partition 0, if there is one. Call it while the worker is not running."""
        offsets = self.cluster.offsets[self._config.application_id]
        if (committed := offsets.get((topic, 0))) is not None and (notes := notes_of(committed)) is not None:
            offsets[topic, 0] = committed._replace(metadata=with_notes(encode_metadata(time, marks), notes))

    def kill(self, *, keep_disk: bool = True) -> None:
        self._stepped.kill()
        self._running = None
        if not keep_disk:
            StateDirectory(self._config).delete_all_state()

    def _start_tasks(self, session: Session) -> None:
        self._topics_changed, self._running = False, None
        session.connection.monitor.hurry()
        for _ in range(_MOST_STEPS):
            self._stepped.coordinate()
            self._stepped.run_background()
            session.loop.follow_plan()
            session.housekeeping.report()
            if _runs_every_task(session):
                self._running = [managed for _, managed in sorted(session.tasks.held.items())]
                session.loop.process(0)  # so that each processor's `init` has run
                return
        session.housekeeping.publish()
        problems = [each.message for each in self._stepped.worker.status().problems if each.severity == Severity.ERROR]
        raise StateError(" ".join(["The application cannot run.", *dict.fromkeys(problems)]))

    def _look_at_topics(self, session: Session) -> None:
        """Twice, since the monitor measures lag against the ends that it saw the time before."""
        session.housekeeping.exchange_with_monitor()
        for _ in range(2):
            session.connection.monitor.hurry()
            self._stepped.run_background()
        session.housekeeping.exchange_with_monitor()

    def _require_no_commit_problem(self) -> None:
        if (problem := self.start().loop.problem) is not None:
            raise StateError(problem.message)


def _runs_every_task(session: Session) -> bool:
    tasks, assignment = session.tasks, session.loop.acted_on
    if tasks.pipeline is None or assignment is None or assignment.plan.layout is None or not tasks.globals_loaded:
        return False
    partitioning = tasks.pipeline.setup.partitioning
    for task_id in partitioning.task_ids():
        managed = tasks.held.get(task_id)
        if managed is None or not managed.lifecycle.may_process:
            return False
        if len(managed.inputs) < len(partitioning.topics_of(task_id)):
            return False
    return True
