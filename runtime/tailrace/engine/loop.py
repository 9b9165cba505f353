"""The data loop: one thread that follows the plan, restores, processes and commits, and waits for nothing else.

Three things can go wrong with a transaction, and all end here. A task asks for a replay, or Kafka refuses the commit:
abort, and take every task back. The producer is fenced, or a commit's outcome is unknown: drop every task, and start a
new incarnation.
"""

import logging
import sysconfig
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from tailrace.coordination.assignment import Assignment
from tailrace.engine.collector import RecordCollector
from tailrace.engine.connection import Connection
from tailrace.engine.task.blame import running_line
from tailrace.engine.task.frames import frame_of
from tailrace.engine.task.verdicts import ReplayNeeded
from tailrace.engine.task_manager import TaskManager
from tailrace.engine.topics.assessment import Setup
from tailrace.ports import AbortNeeded, IncarnationLost, KafkaTrouble, TransactionFailed
from tailrace.spec.status import Counters, Problem, Reason

log = logging.getLogger("tailrace.worker")

_Result = TypeVar("_Result")

_SHORT_WAIT = 0.005  # while state is on its way
_BUSY_WAIT = 0.01  # while records are flowing, so that a hand-over is seen at once
_QUIET_AFTER = 1.0
_FAILURES_BEFORE_PROBLEM = 3
_LONGEST_BACKOFF = 3.0
_LAST_COMMIT_SECONDS = 5.0
_LONG_WAIT = 10.0
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


@dataclass
class Controls:
    """Plain flags, so that a signal handler may set them."""

    paused: bool = False
    stop_asked_at: float | None = None


class DataLoop:
    def __init__(self, connection: Connection, tasks: TaskManager, controls: Controls, counters: Counters) -> None:
        self._connection, self._coordinator = connection, connection.coordinator
        self._config, self._tasks, self._controls, self._counters = connection.config, tasks, controls, counters
        self._clock = connection.clock
        self._sending_bytes = self._config.memory.sending
        self.collector: RecordCollector | None = None
        """The present incarnation's, if there is one."""
        self.acted_on: Assignment | None = None
        self.problem: Problem | None = None
        self.turned_at = self._clock.monotonic()
        self.idle = True
        self._thread = threading.get_ident()
        self._setup: Setup | None = None
        self._offered: Setup | None = None
        self._failures = 0
        self._waiting_since: float | None = None
        self._backoff_until = self._last_busy_at = 0.0

    def turn(self) -> None:
        self.turned_at = self._clock.monotonic()
        self._guarded(self._turn)

    # A turn in three parts, for a caller that decides itself when to process and when to commit

    def follow_plan(self) -> None:
        """All of a turn that is not processing or committing. It restores whatever there is to restore."""
        self.turned_at = self._clock.monotonic()
        self._guarded(self._manage_tasks)
        if self._tasks.pipeline is not None:
            self._tasks.pipeline.restore(until=float("inf"))

    def process(self, limit: int) -> int | None:
        """Fetch, and give every task a turn. Returns how many records they took, or None after an abort."""
        if (pipeline := self._tasks.pipeline) is None:
            return 0

        def fetch_and_process() -> int:
            pipeline.executor.fetch(self._clock.monotonic(), 0)
            return pipeline.executor.process_each(limit)

        return self._guarded(fetch_and_process)

    def commit(self) -> bool | None:
        """Returns whether there was anything to commit, or None after an abort."""
        return self._guarded(self._commit)

    # Stopping, and what other threads may ask

    @property
    def long_wait(self) -> Problem | None:
        """For any thread to ask, since the loop publishes nothing while it waits."""
        since = self._waiting_since
        if since is None or self._clock.monotonic() < since + _LONG_WAIT:
            return None
        message = (
            f"A commit has waited for Kafka for over {_LONG_WAIT:.0f} s, so no results are coming out. Check that "
            "every partition that the application writes to exists and has a leader."
        )
        return Problem(reason=Reason.COMMIT_FAILING, message=message)

    @property
    def long_turns(self) -> list[Problem]:
        """For any thread to ask. A task that has gone to another worker is left out."""
        pipeline, assignment = self._tasks.pipeline, self._coordinator.assignment
        if pipeline is None or assignment is None:
            return []
        problems = pipeline.executor.turn_watch.problems.copy()
        return [problem for task, problem in problems.items() if task in assignment.active]

    @property
    def is_paused(self) -> bool:
        return self._controls.paused

    def whereabouts(self) -> str:
        """The innermost line outside Python's own library that the loop's thread is on, with its step and record."""
        innermost = frame_of(self._thread)
        frames = traceback.extract_stack(innermost)
        own = [frame for frame in frames if not frame.filename.startswith((_STANDARD_LIBRARY, "<"))] or frames
        place = f"{own[-1].filename}:{own[-1].lineno}"
        if (line := running_line(innermost)) is None:
            return place
        (subtopology, partition), in_hand = line.step.context.task_id, line.step.context.in_hand
        record = "" if (message := in_hand.message) is None else f" on {in_hand.topic}/{partition}@{message.offset()}"
        return f"{place} in step {line.step.name} of task {subtopology}_{partition}{record}"

    def running_step(self) -> str | None:
        line = running_line(frame_of(self._thread))
        return None if line is None else line.step.name

    def drained(self) -> bool:
        """Whether a worker that has been asked to stop has nothing more to wait for."""
        assignment, asked_at = self.acted_on, self._controls.stop_asked_at
        if asked_at is None:
            return False
        self._coordinator.drain()
        if assignment is None or not assignment.active or not assignment.has_successor:
            return True
        return self._connection.is_cut_off or self._clock.monotonic() > asked_at + self._config.drain_timeout_ms / 1000

    def finish(self) -> bool:
        """Commit what can be, and say whether the last transaction is known to have ended."""
        self._guarded(lambda: self._tasks.commit_changes(self.collector))
        return self.collector is not None

    def abandon(self) -> None:
        """After an unexpected error, do not leave readers waiting behind an open transaction."""
        if self.collector is not None:
            self._controls.stop_asked_at = -float("inf")
            with suppress(TransactionFailed):
                self.collector.producer.abort()
            self.collector.producer.discard()

    # One turn

    def _turn(self) -> None:
        if self._manage_tasks():
            self._work()

    def _manage_tasks(self) -> bool:
        """Returns False if a task has just been given up, since its next owner is waiting for the report."""
        if self.collector is None and self._clock.monotonic() >= self._backoff_until:
            self._open_incarnation()
        if (assignment := self._connection.poll()) is not None:
            acted_on = self.acted_on
            self._follow(assignment)
            if acted_on is not None and acted_on.active - assignment.active:
                return False
        self._tasks.advance(self._clock.monotonic(), self.collector)
        self._offer()
        return True

    def _follow(self, assignment: Assignment) -> None:
        if assignment.fenced and self.collector is not None:
            raise IncarnationLost("the leader has fenced it", "_FENCED", fenced=True)
        if self.collector is not None and (output := self._connection.replaced_output) is not None:
            raise IncarnationLost(f"topic {output} has been created again", "_UNKNOWN_TOPIC")
        setup = self._connection.setup_for(assignment)
        if setup is self._setup and assignment is self.acted_on:
            return
        if setup is not self._setup:
            self._tasks.stop_all(self.collector)
            self._tasks.pipeline = self._connection.open_pipeline(setup)
            self._setup = setup
        self._tasks.follow(assignment, self._connection.worker, self.collector)
        self.acted_on = assignment

    def _offer(self) -> None:
        """A worker asks for tasks only when it could run them: not while its global stores first load."""
        setup = self._setup
        if setup is None and self._connection.topics_unfit:
            self._offered = None
            self._coordinator.withdraw()
        elif setup is not None and setup is not self._offered and self._tasks.globals_loaded:
            self._offered = setup
            internal = {name: setup.topic_ids[name] for name in self._connection.blueprint.internal_topics}
            loaded = [store.provenance for store in self._tasks.globals.stores.values()]
            starts = {each.topic_id: each.starts for each in loaded if each.topic_id is not None}
            self._coordinator.offer(setup.epoch, setup.partitioning, internal, starts)
            self._tasks.changed = True

    def _work(self) -> None:
        pipeline, collector = self._tasks.pipeline, self.collector
        if pipeline is None:
            self._connection.sleep(self._config.poll_ms / 1000)
            return
        executor, started = pipeline.executor, self._clock.monotonic()
        may_process = not self._controls.paused and self._tasks.globals_loaded and started >= self._backoff_until
        may_process &= collector is not None and bool(executor.tasks)
        busy = False
        if collector is not None and may_process:
            executor.fetch(started, 0)
            self.idle &= not executor.has_work
            busy = executor.process() > 0
            if busy:
                record_bytes = max(executor.fetcher.record_bytes, executor.result_bytes)
                collector.producer.wait_for_queue(self._sending_bytes // record_bytes)
        if collector is not None and executor.commit_is_due(self._clock.monotonic()):
            self._commit()
        spent = self._clock.monotonic() - started
        self._counters.busy_seconds += spent if busy or spent > 0.001 else 0
        # Restoration gets as much time as processing took, so that neither starves the other.
        busy |= pipeline.restore(until=self._clock.monotonic() + spent)
        if busy or (may_process and executor.has_work):
            self._last_busy_at = started
        elif not self._tasks.changed:
            self._wait(may_process=may_process)

    def _wait(self, *, may_process: bool) -> None:
        pipeline, now = self._tasks.pipeline, self._clock.monotonic()
        assert pipeline is not None
        self.idle = now > self._last_busy_at + _QUIET_AFTER
        timeout = self._config.poll_ms / 1000 if self.idle else min(_BUSY_WAIT, self._config.poll_ms / 1000)
        timeout = min(timeout, _SHORT_WAIT) if self._tasks.catching_up else timeout
        if self.collector is not None and pipeline.executor.may_have_changes:
            timeout = min(timeout, pipeline.executor.due_if_caught_up_at - now)
        if may_process:
            # The consumer counts in whole milliseconds.
            pipeline.executor.fetch(now, max(min(timeout, pipeline.executor.seconds_to_wakeup()), 0.001))
        else:
            self._connection.sleep(max(timeout, 0.001))

    def _commit(self) -> bool:
        pipeline = self._tasks.pipeline
        if self.collector is None or pipeline is None or not pipeline.executor.commit(self.collector):
            return False
        self._tasks.changed |= pipeline.executor.saved_new_input
        self._note_success()
        return True

    def _open_incarnation(self) -> None:
        self.collector = self._connection.open_incarnation(self._keep_waiting)
        if self._failures < _FAILURES_BEFORE_PROBLEM or not self._tasks.held:
            self._note_success()

    def _keep_waiting(self) -> bool:
        """Waiting for Kafka is no stall. It ends if the incarnation has been fenced, or the worker is out of time."""
        self.turned_at = self._clock.monotonic()
        if self.collector is not None and self._waiting_since is None:
            self._waiting_since = self.turned_at
        assignment, asked_at = self._connection.poll(), self._controls.stop_asked_at
        if (assignment is not None and assignment.fenced) or self._connection.needs_new_credentials():
            return False
        if self.collector is not None and self._connection.replaced_output is not None:
            return False
        if asked_at is None:
            return True
        deadline = asked_at + self._config.drain_timeout_ms / 1000 + _LAST_COMMIT_SECONDS
        return self.collector is not None and not self._connection.is_cut_off and self.turned_at < deadline

    # Failures

    def _guarded(self, work: Callable[[], _Result]) -> _Result | None:
        """Returns None if the transaction has failed, once that has been dealt with."""
        try:
            return work()
        except ReplayNeeded:
            self._abort(None)
        except KafkaTrouble as trouble:  # an input has changed, or Kafka did not describe a topic for a partitioner
            self._recover(AbortNeeded(str(trouble)))
        except TransactionFailed as failure:
            self._recover(failure)
        except Exception as error:
            if (outcome := self._connection.kafka.outcome_of(error)) is None:
                raise
            self._recover(outcome)
        finally:
            self._waiting_since = None
        return None

    def _recover(self, failure: TransactionFailed) -> None:
        if isinstance(failure, IncarnationLost):
            self._lose_incarnation(failure)
        else:
            self._note_failure(failure)
            self._abort(failure)

    def _abort(self, cause: TransactionFailed | None) -> None:
        pipeline = self._tasks.pipeline
        if self.collector is None or pipeline is None:
            return
        try:
            pipeline.executor.abort(self.collector, cause)
        except IncarnationLost as failure:
            self._lose_incarnation(failure)

    def _lose_incarnation(self, failure: IncarnationLost) -> None:
        collector, self.collector, self.acted_on = self.collector, None, None
        if collector is not None:
            log.warning("Starting over with a new producer, from the last commit: %s", str(failure))
            collector.producer.discard()
            self._tasks.lose_tasks()
        self._note_failure(failure)
        if collector is not None:
            self._backoff_until = 0.0  # until there is a new incarnation, the old one's tasks wait for it

    def _note_failure(self, failure: TransactionFailed) -> None:
        log.debug("A transaction failed with %s: %s", failure.name, str(failure))
        self._failures += 1
        self._counters.errors["commit"] = self._counters.errors.get("commit", 0) + 1
        self._connection.monitor.hurry()
        if self._tasks.pipeline is not None:
            self._tasks.pipeline.executor.turn_watch.note_failed_transaction()
        if failure.problem is not None:
            self.problem = Problem(reason=failure.problem.reason, message=str(failure.problem))
        elif self._failures >= _FAILURES_BEFORE_PROBLEM:
            self.problem = Problem(reason=Reason.COMMIT_FAILING, message=_commit_advice(failure))
        if self.problem is not None or self.collector is None:
            self._backoff_until = self._clock.monotonic() + min(0.05 * 2 ** min(self._failures, 10), _LONGEST_BACKOFF)
        self._tasks.changed = True

    def _note_success(self) -> None:
        self._tasks.changed |= self.problem is not None
        self._failures, self.problem = 0, None


def _commit_advice(failure: TransactionFailed) -> str:
    advice = "Nothing is lost, and they are being tried again."
    if failure.fenced:
        advice = "If one record can take longer than transaction.timeout.ms, raise it."
    return f"Commits keep failing with {failure.name}. {advice}"
