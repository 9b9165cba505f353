"""What a data loop does now and then between turns: report, publish its status, watch for stalls, tidy the disk."""

import logging
import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError

import msgspec

from tailrace.coordination.assignment import Holdings
from tailrace.engine.connection import Connection
from tailrace.engine.copies.cleanup import Cleanup
from tailrace.engine.copies.directory import StateDirectory
from tailrace.engine.copies.lookups import Question
from tailrace.engine.copies.mirror import Site
from tailrace.engine.loop import DataLoop
from tailrace.engine.pacing import Every
from tailrace.engine.processing import Runner
from tailrace.engine.replicas import Replicas
from tailrace.engine.survey import Watch
from tailrace.engine.topics import Setup
from tailrace.engine.upkeep import reporting
from tailrace.engine.upkeep.stalls import StallWatch
from tailrace.errors import TailraceError
from tailrace.kafka.clients import Partition
from tailrace.kafka.feed import Feed
from tailrace.kafka.trouble import KafkaTrouble
from tailrace.spec.status import Counters, Problem, Reason, State, WorkerStatus
from tailrace.times import wall_clock_ms
from tailrace.topology import TaskId

log = logging.getLogger("tailrace.worker")


class Chores:
    def __init__(
        self,
        connection: Connection,
        loop: DataLoop,
        replicas: Replicas,
        directory: StateDirectory,
        cleanup: Cleanup,
        counters: Counters,
    ) -> None:
        self._connection, self._loop, self._replicas = connection, loop, replicas
        self._directory, self._cleanup, self._counters = directory, cleanup, counters
        self._config = connection.config
        self.status = WorkerStatus(id=connection.worker)
        """As of the last turn that published one. Replaced whole."""
        self._on_disk = directory.summaries()
        self._reporting, self._publishing, self._tidying = Every(0.05), Every(1.0), Every(3.0)
        self._stalls: dict[Feed, tuple[StallWatch[Partition], int]] = {}
        self._last_commit_at: int | None = None
        self._failures_logged: dict[TaskId, object] = {}

    def do(self) -> None:
        now, replicas = time.monotonic(), self._replicas
        changed, replicas.changed = replicas.changed, False
        if self._tidying.due(now):
            replicas.record_progress(self._connection.survey.ends)
            self._watch_for_stalls(now)
            self._clean_up(now)
            self._on_disk = self._directory.summaries()
        publish = self._publishing.due(now) or changed
        if publish or (self._reporting.due(now) and replicas.catching_up):
            self.report()
        if publish:
            self._exchange_with_survey()
            self._log_failures()
            self.publish()

    def report(self, *, finished: bool = False) -> None:
        # A lost incarnation's commit may still land, so it must never be heard to have given its tasks up.
        assignment, replicas = self._loop.acted_on, self._replicas
        if assignment is None or self._loop.committer is None:
            return
        held = replicas.held.values()
        self._connection.coordinator.report(
            Holdings(
                assignment,
                active=frozenset(() if finished else (replica.id for replica in held if replica.active)),
                copies=replicas.copies(assignment.plan.epoch, self._on_disk),
                consumed=frozenset(r.runner.partition(t) for r in held if r.runner is not None for t in r.runner.saved),
                unrestorable=frozenset(replicas.unrestorable),
                clockless=frozenset(replicas.clockless),
            )
        )

    def publish(self) -> None:
        replicas, assignment, committer = self._replicas, self._loop.acted_on, self._loop.committer
        ends, standbys = self._connection.survey.ends.offsets, self._config.standby_replicas
        self._last_commit_at = (None if committer is None else committer.last_commit_at) or self._last_commit_at
        self.status = WorkerStatus(
            id=self._connection.worker,
            state=self._state(),
            problems=list(self._problems()),
            tasks=[
                reporting.task_status(
                    replica, reporting.role_of(replica, assignment.plan, standbys), replicas.stage, ends
                )
                for _, replica in sorted(replicas.held.items())
                if assignment is not None
            ],
            global_stores=reporting.store_statistics(replicas.globals),
            global_restoration=None if replicas.globals_loaded else reporting.restoration_of(replicas.globals),
            counters=msgspec.msgpack.decode(msgspec.msgpack.encode(self._counters), type=Counters),
            counted_at=int(time.time() * 1000),
            last_commit_at=self._last_commit_at,
            restore_seconds=replicas.restore_seconds,
        )

    def _state(self) -> State:
        replicas, assignment = self._replicas, self._loop.acted_on
        if assignment is None or replicas.stage is None:
            return State.STARTING
        active = [replica for replica in replicas.held.values() if replica.active]
        if not replicas.globals_loaded or any(r.runner is None and r.mirror.halt is None for r in active):
            return State.RESTORING
        members = assignment.plan.members
        placed = any(m.incarnation == assignment.incarnation and m.fingerprint is not None for m in members)
        return State.RUNNING if placed else State.STARTING

    def _problems(self) -> Iterator[Problem]:
        replicas, stage = self._replicas, self._replicas.stage
        for replica in replicas.held.values():
            yield from reporting.task_problems(replica)
        if (halt := replicas.globals.halt) is not None:
            yield Problem(reason=halt.reason, message=halt.message)
        if stage is not None:
            samples = stage.processing.key_placement
            yield from reporting.misplaced_keys(samples, self._connection.blueprint, stage.joined_topics)
        for topic, number in (partition for watch, _ in self._stalls.values() for partition in watch.stalled):
            message = f"{topic}/{number} has had records to read for task.timeout.ms, and none has arrived."
            yield Problem(reason=Reason.STALLED, message=message)

    def _log_failures(self) -> None:
        """Here alone the exception's own text is shown, since it may quote a record."""
        logged, self._failures_logged = self._failures_logged, {}
        for task, replica in self._replicas.held.items():
            if replica.runner is not None and (failure := replica.runner.task.failure) is not None:
                self._failures_logged[task] = failure.topic, failure.offset, failure.step
                if logged.get(task) != self._failures_logged[task]:
                    # Our own errors say it all. A traceback helps only where the user's code raised.
                    theirs = not isinstance(failure.error, TailraceError) or failure.stage == "processing"
                    cause = failure.error if theirs else None
                    log.error("In task %s, %s", task, failure, exc_info=cause, extra={"task": str(task)})

    def _exchange_with_survey(self) -> None:
        survey, stage = self._connection.survey, self._replicas.stage
        if stage is None:
            survey.watch = Watch()
            return
        runners = stage.processing.runners
        inputs = [partition for replica in self._replicas.held.values() for partition in replica.inputs]
        survey.watch = Watch(
            frozenset(inputs).union(self._replicas.changelogs),
            frozenset(runner.partition(changelog) for runner in runners for changelog in runner.ledger.keepers),
            dict(pair for runner in runners for pair in self._needless(runner)),
            stage.site.setup,
        )
        for runner in runners:
            if survey.starts.setup == stage.site.setup:
                self._update_ledger(runner, stage.site)
            if (lag := survey.upstream_lags.get(runner.task.id.subtopology)) != runner.task.upstream_lag:
                runner.task.upstream_lag = lag
                stage.processing.wake(runner)

    def _needless(self, runner: Runner) -> Iterator[tuple[Partition, int]]:
        for topic in runner.saved & runner.resume_from.keys() & self._connection.blueprint.internal_topics.keys():
            yield runner.partition(topic), runner.resume_from[topic]
        for changelog, keeper in runner.ledger.keepers.items():
            if keeper.store.schema.layout.is_trimmed:
                yield runner.partition(changelog), keeper.extent.whole_from

    def _update_ledger(self, runner: Runner, site: Site) -> None:
        starts, ends = self._connection.survey.starts, self._connection.survey.ends
        for changelog, keeper in runner.ledger.keepers.items():
            keeper.look(starts.offsets.get(runner.partition(changelog), 0))
        for topic, table in runner.ledger.tables.items():
            if (end := ends.offsets.get(runner.partition(topic))) is not None:
                position, retention = runner.resume_from[topic], site.tombstone_retention_ms(topic)
                table.look(position, end, ends.asked_at_ms)
                if site.is_compacted(topic) and table.needs_census(position, end, wall_clock_ms(), retention):
                    runner.relaunch = True

    def _watch_for_stalls(self, now: float) -> None:
        stage, survey = self._replicas.stage, self._connection.survey
        before, self._stalls = self._stalls, {}
        # A restart is no remedy for an outage, so one starts the count again.
        for feed in [] if stage is None or survey.trouble is not None else stage.feeds:
            watch, drains = before.get(feed) or (StallWatch[Partition](self._config.task_timeout_ms / 1000), 0)
            stuck = watch.look(now, feed.behind(survey.ends.offsets), starved=feed.drains > drains)
            for topic, number in stuck:
                log.warning("%s/%d has records that do not arrive, so it is being fetched afresh", topic, number)
            feed.refetch(stuck)
            self._stalls[feed] = watch, feed.drains

    def _clean_up(self, now: float) -> None:
        stage, assignment = self._replicas.stage, self._loop.acted_on
        sound = stage is not None and not stage.site.setup.halts and self._connection.trouble is None
        idle = [task for task in self._directory.tasks() if task not in self._replicas.held]
        for task in self._cleanup.due(now, idle, assignment.plan if sound and assignment is not None else None):
            assert stage is not None
            questions = self._about_changelogs(task.partition, stage.site.setup)
            threading.Thread(target=self._delete, args=(task, questions), name="tailrace-cleanup", daemon=True).start()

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
                self._replicas.inputs_of(task),
            )
            for task in setup.partitioning.task_ids()
            if task.partition == number
        ]

    def _delete(self, task: TaskId, questions: list[Question]) -> None:
        try:
            answers = [self._connection.lookups.ask(question).result() for question in questions]
        except (KafkaTrouble, CancelledError, RuntimeError):  # the last two if the worker is stopping
            return
        if all(
            found.is_whole(changelog) for found in answers for changelog in found.extents
        ) and self._directory.delete(task):
            log.info("Deleted the state of task %s, which now lives elsewhere", task, extra={"task": str(task)})
