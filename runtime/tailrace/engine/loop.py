"""The data loop: one thread that follows the plan, restores, processes and commits, and waits for nothing else.

Three things can go wrong with a transaction, and all end here. A task asks for a replay, or Kafka refuses the commit:
abort, and take every task back. The producer is fenced, or a commit's outcome is unknown: drop every task, and start a
new incarnation.
"""

import gc
import logging
import sys
import sysconfig
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from confluent_kafka import KafkaError, KafkaException

from tailrace.coordination.assignment import Assignment
from tailrace.engine.commit import Committer
from tailrace.engine.connection import Connection
from tailrace.engine.replicas import Replicas
from tailrace.engine.tasks.task import ReplayNeeded
from tailrace.engine.topics import Setup
from tailrace.kafka.incarnation import AbortNeeded, IncarnationLost, TransactionFailed, outcome_of
from tailrace.kafka.trouble import KafkaTrouble, denial
from tailrace.spec.status import Counters, Problem, Reason

log = logging.getLogger("tailrace.worker")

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
    def __init__(self, connection: Connection, replicas: Replicas, controls: Controls, counters: Counters) -> None:
        self._connection, self._coordinator = connection, connection.coordinator
        self._config, self._replicas, self._controls, self._counters = connection.config, replicas, controls, counters
        self._sending_bytes = self._config.memory.sending
        self.committer: Committer | None = None
        self.acted_on: Assignment | None = None
        self.problem: Problem | None = None
        self.turned_at = time.monotonic()
        self.idle = True
        self._thread = threading.get_ident()
        self._setup: Setup | None = None
        self._offered: Setup | None = None
        self._failures = 0
        self._waiting_since: float | None = None
        self._backoff_until = self._last_busy_at = 0.0

    def turn(self) -> None:
        self.turned_at = time.monotonic()
        self._guarded(self._turn)
        self._waiting_since = None

    @property
    def long_wait(self) -> Problem | None:
        """For any thread to ask, since the loop publishes nothing while it waits."""
        since = self._waiting_since
        if since is None or time.monotonic() < since + _LONG_WAIT:
            return None
        message = (
            f"A commit has waited for Kafka for over {_LONG_WAIT:.0f} s, so no results are coming out. Check that "
            "every partition that the application writes to exists and has a leader."
        )
        return Problem(reason=Reason.COMMIT_FAILING, message=message)

    def whereabouts(self) -> str:
        """The innermost line outside Python's own library that the loop's thread is on."""
        frames = traceback.extract_stack(sys._current_frames().get(self._thread))
        own = [frame for frame in frames if not frame.filename.startswith((_STANDARD_LIBRARY, "<"))] or frames
        return f"{own[-1].filename}:{own[-1].lineno}"

    def drained(self) -> bool:
        """Whether a worker that has been asked to stop has nothing more to wait for."""
        assignment, asked_at = self.acted_on, self._controls.stop_asked_at
        if asked_at is None:
            return False
        self._coordinator.drain()
        if assignment is None or not assignment.active or not assignment.has_successor:
            return True
        return self._connection.is_cut_off or time.monotonic() > asked_at + self._config.drain_timeout_ms / 1000

    def finish(self) -> bool:
        """Commit what can be, and say whether the last transaction is known to have ended."""
        self._guarded(self._commit_changes)
        return self.committer is not None

    def abandon(self) -> None:
        """After an unexpected error, do not leave readers waiting behind an open transaction."""
        if self.committer is not None:
            self._controls.stop_asked_at = -float("inf")
            with suppress(TransactionFailed):
                self.committer.incarnation.abort()
            self.committer.incarnation.discard()

    def _turn(self) -> None:
        if self.committer is None and time.monotonic() >= self._backoff_until:
            self._open_incarnation()
        if (assignment := self._connection.poll()) is not None:
            acted_on = self.acted_on
            self._follow(assignment)
            if acted_on is not None and acted_on.active - assignment.active:
                return  # their next owner is waiting for the report
        if self._replicas.any_trouble:
            self._commit_changes()
        self._replicas.advance(time.monotonic(), None if self.committer is None else self.committer.output)
        self._offer()
        self._work()

    def _follow(self, assignment: Assignment) -> None:
        if assignment.fenced and self.committer is not None:
            raise IncarnationLost(KafkaError(KafkaError._FENCED, "the leader has fenced it"))
        if self.committer is not None and (output := self._connection.replaced_output) is not None:
            raise IncarnationLost(KafkaError(KafkaError._UNKNOWN_TOPIC, f"topic {output} has been created again"))
        setup = self._connection.setup_for(assignment)
        if setup is self._setup and assignment is self.acted_on:
            return
        if setup is not self._setup:
            self._commit_changes()
            self._replicas.set_stage(None)
            self._replicas.set_stage(self._connection.open_stage(setup))
            self._setup = setup
        elif self._replicas.must_commit(assignment):
            self._commit_changes()
        self._replicas.follow(assignment, self._connection.worker)
        self.acted_on = assignment

    def _offer(self) -> None:
        """A worker asks for tasks only when it could run them: not while its global stores first load."""
        setup = self._setup
        if setup is None and self._connection.topics_unfit:
            self._offered = None
            self._coordinator.withdraw()
        elif setup is not None and setup is not self._offered and self._replicas.globals_loaded:
            self._offered = setup
            internal = {name: setup.topic_ids[name] for name in self._connection.blueprint.internal_topics}
            loaded = [store.provenance for store in self._replicas.globals.stores.values()]
            starts = {each.topic_id: each.starts for each in loaded if each.topic_id is not None}
            self._coordinator.offer(setup.epoch, setup.partitioning, internal, starts)
            self._replicas.changed = True

    def _work(self) -> None:
        stage, committer = self._replicas.stage, self.committer
        if stage is None:
            self._connection.sleep(self._config.poll_ms / 1000)
            return
        processing, started = stage.processing, time.monotonic()
        may_process = not self._controls.paused and self._replicas.globals_loaded and started >= self._backoff_until
        may_process &= committer is not None and bool(processing.runners)
        busy = False
        if committer is not None and may_process:
            processing.fetch(started, 0)
            self.idle &= not processing.has_work
            busy = processing.process(until=committer.due_at) > 0
            if busy:
                committer.incarnation.wait_for_queue(self._sending_bytes // processing.record_bytes)
        if committer is not None and committer.is_due(processing, time.monotonic()) and committer.commit(processing):
            self._replicas.changed |= committer.saved_new_input
            self._note_success()
        spent = time.monotonic() - started
        self._counters.busy_seconds += spent if busy or spent > 0.001 else 0
        # Restoration gets as much time as processing took, so that neither starves the other.
        busy |= stage.restore(until=time.monotonic() + spent)
        if busy or (may_process and processing.has_work):
            self._last_busy_at = started
        elif not self._replicas.changed:
            self._wait(may_process=may_process)

    def _wait(self, *, may_process: bool) -> None:
        stage, now = self._replicas.stage, time.monotonic()
        assert stage is not None
        self.idle = now > self._last_busy_at + _QUIET_AFTER
        timeout = self._config.poll_ms / 1000 if self.idle else min(_BUSY_WAIT, self._config.poll_ms / 1000)
        timeout = min(timeout, _SHORT_WAIT) if self._replicas.catching_up else timeout
        if self.committer is not None and any(runner.touched for runner in stage.processing.runners):
            timeout = min(timeout, self.committer.due_if_caught_up_at - now)
        if may_process:
            # The consumer counts in whole milliseconds.
            stage.processing.fetch(now, max(min(timeout, stage.processing.seconds_to_wakeup()), 0.001))
        else:
            self._connection.sleep(max(timeout, 0.001))

    def _commit_changes(self) -> None:
        stage = self._replicas.stage
        if self.committer is not None and stage is not None:
            self.committer.commit(stage.processing, only_changes=True)

    def _open_incarnation(self) -> None:
        if self._failures > 0:
            gc.collect()  # the last producer keeps its threads and connections until it is collected
        incarnation, output = self._connection.open_incarnation(self._keep_waiting)
        self.committer = Committer(self._config, incarnation, output, self._counters)
        if self._failures < _FAILURES_BEFORE_PROBLEM or not self._replicas.held:
            self._note_success()

    def _keep_waiting(self) -> bool:
        """Waiting for Kafka is no stall. It ends if the incarnation has been fenced, or the worker is out of time."""
        self.turned_at = time.monotonic()
        if self.committer is not None and self._waiting_since is None:
            self._waiting_since = self.turned_at
        assignment, asked_at = self._connection.poll(), self._controls.stop_asked_at
        if (assignment is not None and assignment.fenced) or self._connection.needs_new_credentials():
            return False
        if self.committer is not None and self._connection.replaced_output is not None:
            return False
        if asked_at is None:
            return True
        deadline = asked_at + self._config.drain_timeout_ms / 1000 + _LAST_COMMIT_SECONDS
        return self.committer is not None and not self._connection.is_cut_off and self.turned_at < deadline

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            try:
                work()
            except KafkaException as exception:
                raise outcome_of(exception) from None
        except ReplayNeeded:
            self._abort(None)
        except AbortNeeded as failure:
            self._note_failure(failure.error)
            self._abort(failure.error)
        except KafkaTrouble as trouble:  # an input has changed, or Kafka did not describe a topic for a partitioner
            self._note_failure(KafkaError(KafkaError.UNKNOWN, str(trouble)))
            self._abort(None)
        except IncarnationLost as failure:
            self._lose_incarnation(failure.error)

    def _abort(self, cause: KafkaError | None) -> None:
        stage = self._replicas.stage
        if self.committer is None or stage is None:
            return
        try:
            self.committer.abort(stage.processing, cause)
        except IncarnationLost as failure:
            self._lose_incarnation(failure.error)

    def _lose_incarnation(self, error: KafkaError) -> None:
        committer, self.committer, self.acted_on = self.committer, None, None
        if committer is not None:
            log.warning("Starting over with a new producer, from the last commit: %s", error.str())
            committer.incarnation.discard()
            self._replicas.lose_tasks()
        self._note_failure(error)
        if committer is not None:
            self._backoff_until = 0.0  # until there is a new incarnation, the old one's tasks wait for it

    def _note_failure(self, error: KafkaError) -> None:
        log.debug("A transaction failed: %s", error)
        self._failures += 1
        self._counters.errors["commit"] = self._counters.errors.get("commit", 0) + 1
        self._connection.survey.hurry()
        if (denied := denial(error, "carry out a transaction")) is not None:
            self.problem = Problem(reason=denied.reason, message=str(denied))
        elif self._failures >= _FAILURES_BEFORE_PROBLEM or error.code() == KafkaError.INVALID_TRANSACTION_TIMEOUT:
            self.problem = Problem(reason=Reason.COMMIT_FAILING, message=_commit_advice(error))
        if self.problem is not None or self.committer is None:
            self._backoff_until = time.monotonic() + min(0.05 * 2 ** min(self._failures, 10), _LONGEST_BACKOFF)
        self._replicas.changed = True

    def _note_success(self) -> None:
        self._replicas.changed |= self.problem is not None
        self._failures, self.problem = 0, None


def _commit_advice(error: KafkaError) -> str:
    if error.code() == KafkaError.INVALID_TRANSACTION_TIMEOUT:
        return "transaction.timeout.ms is above the broker's transaction.max.timeout.ms. Lower it."
    advice = "Nothing is lost, and they are being tried again."
    if error.code() == KafkaError._FENCED:
        advice = "If one record can take longer than transaction.timeout.ms, raise it."
    return f"Commits keep failing with {error.name()}. {advice}"
