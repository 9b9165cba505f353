"""Brings the tasks the dead letters that the plan orders them to replay, a batch at a time, read in the background."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from functools import partial

from tailrace.coordination.formats import REPLAY_VERSION, Plan, Replay, Share
from tailrace.coordination.letter_rules import covers, input_of, is_own, tables_after
from tailrace.engine.pipeline import Pipeline
from tailrace.engine.restore.lookups import Lookups
from tailrace.engine.task.replayer import Batch, Delivery, Replayer
from tailrace.engine.task.stream_task import StreamTask
from tailrace.letters import Letter, LetterId
from tailrace.ports import KafkaTrouble, Partition
from tailrace.spec.status import Problem, Reason, Severity
from tailrace.topology import Blueprint

_RETRY_SECONDS = 5.0
_MOST_LETTERS, _MOST_BYTES = 5000, 2 << 20
_LETTER_OVERHEAD = 1000


class LetterFeed:
    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint = blueprint
        self._loading: dict[Replayer, Future[Batch]] = {}
        self._trouble: KafkaTrouble | None = None
        self._retry_at = 0.0
        self._was_replaying = False
        self._plan: Plan | None = None
        self._order: Replay | None = None

    def step(self, plan: Plan, pipeline: Pipeline, now: float) -> None:
        if plan.replay is None and not self._was_replaying:
            return
        if plan is not self._plan:
            self._plan = plan
            self._order = plan.replay if plan.replay_fits and plan.version >= REPLAY_VERSION else None
        self._was_replaying = plan.replay is not None
        loading, self._loading = self._loading, {}
        for task in pipeline.executor.tasks:
            if task.follow_replay(self._order):
                pipeline.executor.wake(task)
            if (replayer := task.replayer) is None or not replayer.needs_letters:
                continue
            if replayer not in loading:
                replayer.is_held_up = now < self._retry_at
                if not replayer.is_held_up:
                    self._loading[replayer] = self._start_loading(task, replayer, pipeline.restoring.lookups)
            elif loading[replayer].done():
                self._hand_over(replayer, loading[replayer], now)
                pipeline.executor.wake(task)
            else:
                self._loading[replayer] = loading[replayer]
        if not any(task.replayer is not None for task in pipeline.executor.tasks):
            self._trouble = None

    def problems(self) -> list[Problem]:
        if self._trouble is None:
            return []
        message = f"The dead letters that are to be replayed cannot be read, and wait: {self._trouble}"
        return [Problem(reason=self._trouble.reason, message=message, severity=Severity.WARNING)]

    def _start_loading(self, task: StreamTask, replayer: Replayer, lookups: Lookups) -> Future[Batch]:
        reached = replayer.reached(task.notes.replayed)
        load = partial(load_batch, lookups, self._blueprint, replayer.order, replayer.shares, reached)
        return lookups.scan(load, is_short=True)

    def _hand_over(self, replayer: Replayer, loaded: Future[Batch], now: float) -> None:
        try:
            replayer.give(loaded.result())
        except KafkaTrouble as trouble:
            self._trouble, self._retry_at, replayer.is_held_up = trouble, now + _RETRY_SECONDS, True
        else:
            self._trouble = None


def load_batch(
    lookups: Lookups, blueprint: Blueprint, order: Replay, shares: Sequence[Share], reached: Mapping[str, LetterId]
) -> Batch:
    """One task's next letters. It blocks."""
    deliveries: list[Delivery] = []
    size, is_last = 0, True
    inputs = {share.input for share in shares}
    first = min(max(share.first, reached.get(share.topic, share.first)) for share in shares)
    for letter in _letters(lookups, order, first, max(share.last for share in shares)):
        entry = input_of(letter, order.inputs_by_store)
        if entry is None or entry not in inputs or not is_own(letter, blueprint.application_id):
            continue
        if letter.id > reached.get(entry[0], (-1, -1)):
            if len(deliveries) >= _MOST_LETTERS or size >= _MOST_BYTES:
                is_last = False
                break
            deliveries.append(Delivery(letter, entry[0]))
            size += _LETTER_OVERHEAD + len(letter.value or b"")
    return Batch(with_superseded_rows(lookups, blueprint, deliveries), is_last)


def _letters(lookups: Lookups, order: Replay, first: LetterId, last: LetterId) -> Iterator[Letter]:
    """Those of the order between two, inclusive."""
    if lookups.topic_id(order.topic) != order.topic_id:
        raise KafkaTrouble(Reason.TOPIC_MISSING, f"Topic {order.topic} has been deleted.")
    for number, ranges in sorted(order.letters.items()):
        if first.partition <= number <= last.partition:
            partition = order.topic, number
            start = first.offset if number == first.partition else ranges[0][0]
            end = last.offset + 1 if number == last.partition else ranges[-1][1]
            start = max(start, lookups.stable_spans([partition])[partition].start)
            with closing(lookups.kafka.read_ranges({partition: (start, end)})) as messages:
                letters = (letter for message in messages if (letter := Letter.of(message)) is not None)
                yield from (each for each in letters if each.origin.outcome is None and covers(order.letters, each.id))


def with_superseded_rows(lookups: Lookups, blueprint: Blueprint, deliveries: Sequence[Delivery]) -> list[Delivery]:
    """Marks each row of a table that is no longer the last of its key in the user's topic. It blocks.

    A store cannot tell, since a delete leaves nothing in it and timestamps need not be in order.
    """
    rows: dict[Partition, list[Letter]] = {}
    for letter, topic, _ in deliveries:
        if letter.kind == "record" and letter.partition is not None and topic not in blueprint.internal_topics:
            rows.setdefault((topic, letter.partition), []).append(letter)
    reasons: dict[LetterId, str] = {}
    for partition, letters in rows.items():
        sources = (sub.source_node(partition[0]) for sub in blueprint.subtopologies)
        if any(has_key for node in sources if node is not None for _, has_key in tables_after(blueprint, node)):
            reasons |= _superseded(lookups, partition, letters)
    return [each._replace(superseded=reasons.get(each.letter.id)) for each in deliveries]


def _superseded(lookups: Lookups, partition: Partition, letters: Sequence[Letter]) -> dict[LetterId, str]:
    span, last = lookups.stable_spans([partition])[partition], dict.fromkeys((each.key for each in letters), -1)
    start = max(min(each.offset or 0 for each in letters), span.start)
    for message in lookups.kafka.read_ranges({partition: (start, span.end)}):
        if message.key() in last:
            last[message.key()] = message.offset()
    name, reasons = f"{partition[0]}/{partition[1]}", {}
    for letter in letters:
        if letter.key is None:  # which is no row
            continue
        if last[letter.key] > (letter.offset or 0):
            reasons[letter.id] = f"its key has a newer row, at {name}@{last[letter.key]}"
        elif last[letter.key] != letter.offset:
            reasons[letter.id] = f"{name} no longer has its row, so a later one may have deleted it"
    return reasons
