"""What a data loop does now and then between turns: report, publish its status, watch for stalls, tidy the disk."""

import logging
from collections.abc import Iterator, Mapping
from functools import partial
from math import inf

from tailrace.coordination.assignment import Holdings
from tailrace.coordination.formats import Copy
from tailrace.engine.connection import Connection
from tailrace.engine.late_records import LateRecordWatch
from tailrace.engine.left_out import warnings_of
from tailrace.engine.loop import DataLoop
from tailrace.engine.no_progress import NoProgressWatch
from tailrace.engine.pacing import Every
from tailrace.engine.restore.cleanup import Cleanup
from tailrace.engine.restore.lookups import Question
from tailrace.engine.restore.state_directory import StateDirectory
from tailrace.engine.restore.state_manager import RestoreContext
from tailrace.engine.stalls import StallWatch
from tailrace.engine.status import snapshot
from tailrace.engine.task.death_watch import WorkerDied
from tailrace.engine.task.stream_task import StreamTask
from tailrace.engine.task_manager import TaskManager
from tailrace.engine.topics.assessment import Setup
from tailrace.engine.topics.monitor import Watch
from tailrace.errors import TailraceError
from tailrace.ports import Partition, RecordSource
from tailrace.spec.status import Counters, WorkerStatus
from tailrace.topology import TaskId

log = logging.getLogger("tailrace.worker")

_REST = 10  # publishing takes at most one part in this many of the time


class Housekeeping:
    def __init__(
        self,
        connection: Connection,
        loop: DataLoop,
        tasks: TaskManager,
        directory: StateDirectory,
        cleanup: Cleanup,
        counters: Counters,
    ) -> None:
        self._connection, self._loop, self._tasks = connection, loop, tasks
        self._directory, self._cleanup, self._counters = directory, cleanup, counters
        self._config, self._clock = connection.config, connection.clock
        self.status = WorkerStatus(id=connection.worker)
        """As of the last turn that published one. Replaced whole."""
        self.published_at = self._clock.monotonic()
        self._on_disk = directory.summaries()
        self._reporting, self._publishing, self._tidying = Every(0.05), Every(1.0), Every(3.0)
        self._stalls: dict[RecordSource, tuple[StallWatch[Partition], int]] = {}
        self._late_records = LateRecordWatch(counters.drops, self._clock.monotonic())
        self._no_progress = NoProgressWatch(self._config)
        self._last_commit_at: int | None = None
        self._is_status_stale, self._rested_at = False, -inf
        self._failures_logged: dict[TaskId, object] = {}

    def do(self) -> None:
        now, tasks = self._clock.monotonic(), self._tasks
        changed, tasks.changed = tasks.changed, False
        if self._tidying.due(now):
            tasks.record_progress(self._connection.monitor.ends)
            self._watch_for_stalls(now)
            self._clean_up(now)
            self._on_disk = self._directory.summaries()
        is_due = self._publishing.due(now) or changed
        if is_due or (self._reporting.due(now) and tasks.catching_up):
            self.report()
        self._is_status_stale |= is_due
        if self._is_status_stale and now >= self._rested_at:
            began = self._clock.monotonic()
            self.exchange_with_monitor()
            self._log_failures()
            self.publish()
            # While hundreds of tasks start, every turn changes something, and this would take most of the time.
            self._rested_at = began + min(_REST * (self._clock.monotonic() - began), 1.0)
            self._is_status_stale = False

    def report(self, *, finished: bool = False) -> None:
        # A lost incarnation's commit may still land, so it must never be heard to have given its tasks up.
        assignment, tasks = self._loop.acted_on, self._tasks
        if assignment is None or self._loop.collector is None:
            return
        held, epoch = tasks.held.values(), assignment.plan.epoch
        summaries = tasks.summaries(epoch, self._on_disk)
        self._connection.coordinator.report(
            Holdings(
                assignment,
                active=frozenset(() if finished else (managed.id for managed in held if managed.active)),
                copies=tuple(Copy(task, each.position, tasks.lag_of(task, epoch)) for task, each in summaries.items()),
                consumed=frozenset(r.task.partition(t) for r in held if r.task is not None for t in r.task.saved),
                unrestorable=frozenset(tasks.unrestorable),
                clockless=frozenset(tasks.clockless),
                with_clocks=frozenset(task for task, each in summaries.items() if each.has_clocks),
                plan_version=max((r.startup.plan_version for r in held if r.startup is not None), default=1),
            )
        )

    def publish(self) -> None:
        if (pipeline := self._tasks.pipeline) is not None:
            self._last_commit_at = pipeline.executor.last_commit_at or self._last_commit_at
        stalled = [partition for watch, _ in self._stalls.values() for partition in watch.stalled]
        acted_on = self._loop.acted_on
        status = snapshot(self._connection, self._tasks, acted_on, self._counters, stalled, self._last_commit_at)
        status.problems += self._late_records.problems(self._clock.monotonic())
        status.left_out = self._tasks.left_out.causes()
        status.problems += [*warnings_of(status.left_out), *self._tasks.letters.problems()]
        if self._loop.is_paused or self._connection.trouble is not None:  # which the status says by itself
            self._no_progress.start_again()
        else:
            status.problems += list(self._no_progress.problems(self._clock.monotonic(), self._tasks, status))
        self.status, self.published_at = status, self._clock.monotonic()

    def _log_failures(self) -> None:
        """Here alone the exception's own text is shown, since it may quote a record."""
        logged, self._failures_logged = self._failures_logged, {}
        for task, managed in self._tasks.held.items():
            if managed.task is not None and (failure := managed.task.failure) is not None:
                self._failures_logged[task] = failure.topic, failure.offset, failure.step
                if logged.get(task) != self._failures_logged[task]:
                    # Our own errors say it all. A traceback helps only where the user's code raised.
                    theirs = not isinstance(failure.error, TailraceError) or failure.stage == "processing"
                    cause = failure.error if theirs and not isinstance(failure.error, WorkerDied) else None
                    log.error("In task %s, %s", task, failure, exc_info=cause, extra={"task": str(task)})

    def exchange_with_monitor(self) -> None:
        """Tell the topic monitor what to watch, and pass on to the tasks what it has seen."""
        monitor, pipeline = self._connection.monitor, self._tasks.pipeline
        if pipeline is None:
            monitor.watch = Watch()
            return
        running = pipeline.executor.tasks
        inputs = [partition for managed in self._tasks.held.values() for partition in managed.inputs]
        monitor.watch = Watch(
            frozenset(inputs).union(self._tasks.changelogs),
            frozenset(task.partition(changelog) for task in running for changelog in task.notes.keepers),
            dict(pair for task in running for pair in self._needless(task)),
            pipeline.setup,
            preloading=any(task.awaits_preloaded_rows for task in running),
        )
        preload = monitor.preload
        for task in running:
            if monitor.starts.setup == pipeline.setup:
                self._update_notes(task, pipeline.restoring)
            if task.awaits_preloaded_rows and preload is not None and preload.setup == pipeline.setup:
                task.note_preload_ends(preload.ends)
                pipeline.executor.wake(task)
            if (lag := monitor.upstream_lags.get(task.id.subtopology)) != task.upstream_lag:
                task.upstream_lag = lag
                pipeline.executor.wake(task)

    def _needless(self, task: StreamTask) -> Iterator[tuple[Partition, int]]:
        for topic in task.topics:
            if topic in task.saved and topic in self._connection.blueprint.internal_topics:
                yield task.partition(topic), task.committed_offset(topic)
        for changelog, keeper in task.notes.keepers.items():
            if keeper.store.schema.layout.is_trimmed:
                yield task.partition(changelog), keeper.extent.whole_from

    def _update_notes(self, task: StreamTask, context: RestoreContext) -> None:
        starts, ends = self._connection.monitor.starts, self._connection.monitor.ends
        for changelog, keeper in task.notes.keepers.items():
            keeper.look(starts.offsets.get(task.partition(changelog), 0))
        for topic, table in task.notes.tables.items():
            if (end := ends.offsets.get(task.partition(topic))) is not None:
                position, retention = task.committed_offset(topic), context.tombstone_retention_ms(topic)
                table.look(position, end, ends.asked_at_ms)
                if context.is_compacted(topic) and table.needs_key_scan(
                    position, end, self._clock.wall_ms(), retention
                ):
                    task.suspend()  # keys are scanned only as a task starts

    def _watch_for_stalls(self, now: float) -> None:
        pipeline, monitor = self._tasks.pipeline, self._connection.monitor
        before, self._stalls = self._stalls, {}
        # A restart is no remedy for an outage, so one starts the count again.
        for source in [] if pipeline is None or monitor.trouble is not None else pipeline.sources:
            watch, drains = before.get(source) or (StallWatch[Partition](self._config.task_timeout_ms / 1000), 0)
            stuck = watch.look(now, _behind(source, monitor.ends.offsets), starved=source.drains > drains)
            for topic, number in stuck:
                log.warning("%s/%d has records that do not arrive, so it is being fetched afresh", topic, number)
            source.refetch(stuck)
            self._stalls[source] = watch, source.drains
        if pipeline is not None:
            fetcher = pipeline.executor.fetcher
            fetcher.blocks.look(now, fetcher.source.cursors, monitor.ends.offsets if monitor.trouble is None else {})

    def _clean_up(self, now: float) -> None:
        pipeline, assignment = self._tasks.pipeline, self._loop.acted_on
        sound = pipeline is not None and not pipeline.setup.halts and self._connection.trouble is None
        idle = [task for task in self._directory.tasks() if task not in self._tasks.held]
        for task in self._cleanup.due(now, idle, assignment.plan if sound and assignment is not None else None):
            assert pipeline is not None
            questions = self._about_changelogs(task.partition, pipeline.setup)
            self._connection.lookups.if_whole(questions, partial(self._delete, task))

    def _about_changelogs(self, number: int, setup: Setup) -> list[Question]:
        """Of every task with that partition, since a directory may have the number that an earlier topology gave it."""
        subtopologies = self._connection.blueprint.subtopologies
        return [
            Question(
                {
                    (store.changelog, number): store.layout
                    for store in subtopologies[task.subtopology].stores
                    if store.changelog
                },
                setup.topic_ids,
                self._tasks.inputs_of(task),
            )
            for task in setup.partitioning.task_ids()
            if task.partition == number
        ]

    def _delete(self, task: TaskId) -> None:
        if self._directory.delete(task):
            log.info("Deleted the state of task %s, which now lives elsewhere", task, extra={"task": str(task)})


def _behind(source: RecordSource, ends: Mapping[Partition, int]) -> dict[Partition, int]:
    """The position of each partition that is being fetched, and has not reached the given end."""
    return {
        p: each.position for p, each in source.cursors.items() if not each.paused and each.position < ends.get(p, 0)
    }
