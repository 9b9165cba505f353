"""As much of Kafka as the protocol leans on, and the checks that no schedule may fail.

Each task counts its input. A transaction carries, for each task, the offset and count that its writer started from, so
at the moment of a commit Kafka can tell whether another commit has been overlooked.
"""

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tailrace.coordination.formats import Plan, decode, encode

CHANGELOG = "app-counts-changelog"


class Violation(AssertionError):
    pass


class Fenced(Exception):
    pass


@dataclass(eq=False)
class Transaction:
    work: dict = field(default_factory=dict)  # task: ((offset, count) before, (offset, count) after)
    outcome: str | None = None


@dataclass
class Entry:
    count: int
    transaction: Transaction
    marked: bool = False


class Producer:
    def __init__(self, kafka, id):
        self.kafka, self.id = kafka, id
        self.epoch = None

    def open(self):
        """As InitProducerId: fence and abort, and answer only once every marker has been written."""
        kafka, clock = self.kafka, self.kafka.clock
        yield clock.latency()
        while (transaction := kafka.transactions.get(self.id)) is not None:
            if transaction.outcome is None:
                kafka.epochs[self.id] += 1
                kafka.end(self.id, "aborted")
            yield 0.05
        self.epoch = kafka.epochs[self.id] = kafka.epochs[self.id] + 1
        yield clock.latency()

    @property
    def fenced(self):
        return self.epoch is not None and self.kafka.epochs[self.id] != self.epoch

    def write(self, work):
        kafka = self.kafka
        yield kafka.clock.latency()
        while self.id in kafka.transactions and not self.fenced:
            yield 0.05
        if self.fenced:
            raise Fenced
        transaction = kafka.transactions[self.id] = Transaction(work)
        for task, (_, (_, count)) in work.items():
            kafka.changelogs[task].append(Entry(count, transaction))
            kafka.pending_offsets[task].add(transaction)
        kafka.clock.later(10, lambda: kafka.time_out(self.id, transaction))

    def commit(self):
        """Once sent, the request arrives whatever becomes of its sender."""
        kafka, answers = self.kafka, []

        def arrive():
            answers.append(not self.fenced)
            if not self.fenced:
                kafka.end(self.id, "committed")

        delay = kafka.clock.latency()
        kafka.clock.later(delay, arrive)
        if kafka.clock.random.random() < kafka.unknown_outcomes:
            raise Fenced
        yield delay + kafka.clock.latency()
        if not answers[0]:
            raise Fenced

    def write_plan(self, plan, offsets=()):
        kafka = self.kafka
        yield kafka.clock.latency()
        if self.fenced:
            raise Fenced
        kafka.publish(plan, offsets)
        yield kafka.clock.latency()
        if kafka.clock.random.random() < kafka.unknown_outcomes:
            raise Fenced


class Kafka:
    def __init__(self, clock, session_timeout):
        self.clock = clock
        self.session_timeout = session_timeout
        self.unknown_outcomes = self.lost_reports = 0.0
        self.epochs = Counter()
        self.transactions = {}
        self.changelogs = defaultdict(list)
        self.topics = {}
        self.offsets = Counter()
        self.pending_offsets = defaultdict(set)
        self.plans, self.reports = [], []
        self.on_report = {}
        self.planned_at = 0.0
        self.sessions = {}
        self.holder = None
        self.truth = defaultdict(lambda: (0, 0))
        self.committed_at = {}
        self.writers = {}  # (task, producer): fingerprint, for every task that a data loop has taken up
        self.plan_signals = []
        self._ids = itertools.count()

    @property
    def plan(self):
        return self.plans[-1] if self.plans else None

    def start_writing(self, task, producer, fingerprint):
        if not producer.fenced:
            for (other_task, other), other_fingerprint in self.writers.items():
                if other is not producer and not other.fenced:
                    if other_task == task:
                        raise Violation(f"two writers: {other.id} and {producer.id} can both commit task {task}")
                    if other_fingerprint != fingerprint:
                        raise Violation(f"two topologies: {other.id} and {producer.id} can both commit")
        self.writers[task, producer] = fingerprint

    def stop_writing(self, task, producer):
        del self.writers[task, producer]

    def require_no_writers(self, doing):
        for task, producer in self.writers:
            if not producer.fenced:
                raise Violation(f"two writers: {producer.id} can commit task {task} while {doing}")

    def end(self, id, outcome):
        transaction = self.transactions[id]
        transaction.outcome = outcome
        if outcome == "committed":
            for task, (before, after) in transaction.work.items():
                if before != self.truth[task]:
                    raise Violation(f"lost commit: {id} took task {task} on from {before}, not {self.truth[task]}")
                self.truth[task], self.committed_at[task] = after, self.clock.now
        # Markers reach the changelogs and the offsets separately, and after the commit has been acknowledged.
        delays = self.clock.latency(), self.clock.latency()
        self.clock.later(delays[0], lambda: self._mark_changelogs(transaction))
        self.clock.later(delays[1], lambda: self._mark_offsets(transaction))
        self.clock.later(max(delays), lambda: self.transactions.pop(id))

    def time_out(self, id, transaction):
        if transaction.outcome is None:
            self.epochs[id] += 1
            self.end(id, "aborted")

    def _mark_changelogs(self, transaction):
        for task in transaction.work:
            for entry in reversed(self.changelogs[task]):
                if entry.transaction is transaction:
                    entry.marked = True
                    break

    def _mark_offsets(self, transaction):
        for task, (_, (offset, _)) in transaction.work.items():
            if transaction in self.pending_offsets[task] and transaction.outcome == "committed":
                self.offsets[task] = offset
            self.pending_offsets[task].discard(transaction)

    def create_changelog(self):
        self.topics.setdefault(CHANGELOG, f"id-{next(self._ids)}")

    def delete_changelog(self):
        self.require_no_writers("its changelog is deleted")
        self.topics.pop(CHANGELOG, None)
        self.changelogs.clear()
        for task, (offset, _) in self.truth.items():
            self.truth[task] = offset, 0

    def publish(self, plan, offsets):
        if self.plans and plan.number != self.plans[-1].number + 1:
            self.plan_numbers_clash(plan)
        self.plans.append(decode(encode(plan), Plan))
        self.planned_at = self.clock.now
        for task, offset in offsets:
            self.require_no_writers("its offsets are set")
            self.pending_offsets[task].clear()
            self.offsets[task], self.truth[task] = offset, (offset, self.truth[task][1])
        for signal in self.plan_signals:
            signal.set()

    def plan_numbers_clash(self, plan):
        raise Violation(f"plan {plan.number} follows plan {self.plans[-1].number}")

    def send_report(self, report):
        def arrive():
            self.reports.append((report, self.clock.now))
            for signal in self.on_report.values():
                signal.set()

        if self.clock.random.random() >= self.lost_reports:
            self.clock.later(self.clock.latency(), arrive)

    def heartbeat(self, worker):
        """Return whether this worker holds the plan's partition."""
        self.sessions[worker] = self.clock.now
        if self.holder not in self.members():
            self.holder = self.clock.random.choice(sorted(self.members()))
        return self.holder == worker

    def members(self):
        return frozenset(w for w, seen in self.sessions.items() if self.clock.now - seen < self.session_timeout)

    def leave(self, worker):
        self.sessions.pop(worker, None)
