"""The commit cycle. One transaction holds the outputs, changelog records and input offsets of all a worker's tasks.

    1. Each task flushes what it has held back, and gives its offsets, on which its ledger puts its notes.
    2. Under at_least_once, the outputs, which are outside the transaction, are delivered.
    3. The offsets join the transaction.
    4. The transaction commits, if the inputs are still the same topics.
    5. Each store's buffer goes to disk, with the changelog position that it reflects.

A crash before 4 leaves nothing behind. After it, a disk is at worst one commit behind its changelog.
"""

import time
from collections import Counter
from collections.abc import Mapping

from confluent_kafka import KafkaError

from tailrace.config import Config
from tailrace.engine.pacing import CommitSpacing, Every
from tailrace.engine.processing import Processing, Runner
from tailrace.engine.tasks.run import Offsets
from tailrace.engine.tasks.task import ReplayNeeded, buffers_are_full, pool_counts
from tailrace.kafka.admin import Committed
from tailrace.kafka.clients import Partition
from tailrace.kafka.incarnation import Incarnation
from tailrace.kafka.output import Output, may_be_one_records_fault
from tailrace.spec.status import Counters
from tailrace.state.backend import BackendError

# Kafka expires the offsets of topics that a group does not subscribe to, which is all of ours, after seven days.
_REFRESH_OFFSETS_SECONDS = 3600.0


class Committer:
    """Lasts as long as its incarnation."""

    def __init__(self, config: Config, incarnation: Incarnation, output: Output, counters: Counters) -> None:
        self.incarnation, self.output = incarnation, output
        self.due_at = self.due_if_caught_up_at = 0.0
        """The interval after the last commit ended, and after it began. Only a backlog is worth the longer wait."""
        self.last_commit_at: int | None = None
        self.saved_new_input = False
        """Whether the last commit gave an input its first offset, which the plan should record at once."""
        self._spacing = CommitSpacing(config.commit_interval_ms / 1000, config.transaction_timeout_ms / 1000 / 8)
        self._counters = counters
        self._refresh = Every(_REFRESH_OFFSETS_SECONDS, time.monotonic() + _REFRESH_OFFSETS_SECONDS)
        self._careful_until: Mapping[Partition, int] = {}

    def is_due(self, processing: Processing, now: float) -> bool:
        refresh = self._refresh.due(now)
        for runner in processing.runners:
            if refresh or (runner.ledger.has_work and _can_flush(runner)):
                runner.touched = runner.offsets_due = True
        touched = [runner for runner in processing.runners if runner.touched]
        if not touched:
            return False
        if not processing.has_work and any(r.overdue and r.sampled_timestamp is not None for r in touched):
            return True
        tasks = [runner.task for runner in touched]
        due_at = self.due_if_caught_up_at if processing.caught_up else self.due_at
        return now >= due_at or any(task.wants_commit for task in tasks) or buffers_are_full(tasks)

    def commit(self, processing: Processing, *, only_changes: bool = False) -> bool:
        """Says whether there was anything to commit. After any exception, abort or give up the incarnation."""
        changed = []
        for runner in processing.runners:
            offsets_due = runner.offsets_due and not only_changes and _can_flush(runner)
            wanted = runner.task.has_changes or runner.task.wants_commit or offsets_due if runner.touched else False
            if wanted and not isinstance(runner.trouble, BackendError):
                changed.append(runner)
            else:
                runner.touched = runner.offsets_due and only_changes
        if not changed:
            return False
        started = time.monotonic()
        pool_counts(runner.task for runner in changed)
        offsets, noted = {}, {}
        for runner in changed:
            offsets[runner], noted[runner] = self._prepare(runner)
        moved = {t for r, each in offsets.items() for t, (offset, _) in each.items() if offset != r.resume_from[t]}
        self.incarnation.commit(
            {r.partition(topic): committed for r, each in noted.items() for topic, committed in each.items()},
            processing.group_metadata,
            processing.check.ask(moved),
        )
        self._counters.commits += bool(moved)
        self.saved_new_input = any(each.keys() - runner.saved for runner, each in offsets.items())
        for runner, each in offsets.items():
            self._finish(runner, each, noted[runner])
            runner.wakeup_ms = runner.task.next_wakeup_ms
        finished = time.monotonic()
        self._counters.commit_latency.observe(finished - started)
        spacing = self._spacing.after(finished - started)
        self.due_at, self.due_if_caught_up_at = finished + spacing, started + spacing
        self.last_commit_at = int(time.time() * 1000)
        if self.output.careful and self._is_past_the_rejection(processing):
            self.output.set_careful(False)
            processing.rewind()
        return True

    def abort(self, processing: Processing, cause: KafkaError | None = None) -> None:
        self._counters.aborts += 1
        if cause is not None and may_be_one_records_fault(cause) and not self.output.careful:
            self._careful_until = {
                runner.partition(topic): runner.task.position(topic) or 0
                for runner in processing.runners
                for topic in runner.resume_from
            }
            self.output.set_careful(True)
        # First, because it serves the last delivery reports, which must not reach a store that has been rolled back.
        self.incarnation.abort()
        processing.rewind()
        for runner in processing.runners:
            self.count(runner)

    def count(self, runner: Runner) -> None:
        counts, counters = runner.task.take_counts(), self._counters
        _add(counters.records_in, counts.records_in)
        _add(counters.records_out, counts.records_out)
        _add(counters.dropped, counts.dropped)
        _add(counters.errors, counts.errors)

    def _prepare(self, runner: Runner) -> tuple[Offsets, Mapping[str, Committed]]:
        try:
            offsets = runner.ledger.positions(runner.task.prepare_commit())
            return offsets, runner.ledger.prepare(offsets)
        except BackendError as error:
            runner.trouble = error
            raise ReplayNeeded(str(error)) from None

    def _finish(self, runner: Runner, offsets: Offsets, noted: Mapping[str, Committed]) -> None:
        runner.resume_from |= {topic: offset for topic, (offset, _) in offsets.items()}
        runner.saved |= offsets.keys()
        runner.touched = runner.offsets_due = False
        try:
            runner.task.finish_commit()
            runner.ledger.finish(noted)
        except BackendError as error:
            runner.trouble = error  # Kafka has it all, so the task catches up from its changelogs
        if fills := runner.ledger.fills:
            runner.relaunch = all(runner.resume_from[topic] >= fill.committed.offset for topic, fill in fills.items())
        self.count(runner)
        if runner.sampled_timestamp is not None:
            self._counters.end_to_end_latency.observe(max(time.time() - runner.sampled_timestamp / 1000, 0))
            runner.latest_sample, runner.sampled_timestamp, runner.overdue = runner.sampled_timestamp, None, False

    def _is_past_the_rejection(self, processing: Processing) -> bool:
        return all(
            offset >= self._careful_until.get(runner.partition(topic), 0)
            for runner in processing.runners
            if runner.task.failure is None
            for topic, offset in runner.resume_from.items()
        )


def _can_flush(runner: Runner) -> bool:
    """A task that is parked at a record keeps its offsets alive. One that failed at no record may fail again."""
    return runner.task.failure is None or runner.task.failure.offset is not None


def _add(totals: dict[str, int], counts: Counter[str]) -> None:
    for name, count in counts.items():
        totals[name] = totals.get(name, 0) + count
