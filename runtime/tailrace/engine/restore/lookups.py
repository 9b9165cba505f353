"""Ask Kafka, off the data loop, for the offsets that a task needs before it starts."""

from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from tailrace.coordination.offset_notes import Extent, tag
from tailrace.engine.restore.rules import Span
from tailrace.engine.restore.wholeness import lost_only_expired, noted_extents
from tailrace.ports import Admin, Background, Committed, Kafka, KafkaTrouble, Partition
from tailrace.spec.status import Reason
from tailrace.state.layout import Layout
from tailrace.state.segments import SegmentedLayout

T = TypeVar("T")


@dataclass(frozen=True)
class Question:
    changelogs: Mapping[Partition, Layout]
    topic_ids: Mapping[str, str]
    inputs: Collection[Partition] = ()
    """The task's, whose offsets carry its notes."""
    active: bool = False
    """Whether the task is about to run, and so needs its offsets themselves."""


@dataclass(frozen=True)
class Found:
    committed: Mapping[Partition, Committed]
    spans: Mapping[Partition, Span]
    extents: Mapping[Partition, Extent]

    def is_whole(self, changelog: Partition) -> bool:
        return self.spans[changelog].start <= self.extents[changelog].whole_from


class Lookups:
    def __init__(self, kafka: Kafka, admin: Admin, background: Background, on_done: Callable[[], None]) -> None:
        self.kafka, self._admin, self._on_done = kafka, admin, on_done
        self.scans = background.pool("scan", 1)
        """For reading whole topics, one at a time, since each needs a consumer with its own fetch buffer."""
        self._group = kafka.config.application_id
        self._pool = background.pool("lookup", 8)

    def ask(self, question: Question) -> Future[Found]:
        future = self._pool.submit(self._find, question)
        future.add_done_callback(lambda _: self._on_done())
        return future

    def topic_id(self, name: str) -> str | None:
        """Blocks, so it is not for the data loop."""
        found = self._admin.describe([name]).get(name)
        return None if found is None else found.id

    def stable_end(self, partition: Partition) -> int:
        """Blocks, so it is not for the data loop."""
        return self._admin.end_offsets([partition], stable=True)[partition]

    def stable_spans(self, partitions: Collection[Partition]) -> dict[Partition, Span]:
        """This too blocks."""
        ends, starts = self._admin.end_offsets(partitions, stable=True), self._admin.start_offsets(partitions)
        return {p: Span(min(starts[p], ends[p]), ends[p]) for p in partitions}

    def spans_since(self, partitions: Collection[Partition], timestamp: int) -> dict[Partition, Span]:
        """The records from that time on, and the offset before them, so that a gap there shows too. It blocks."""
        spans, firsts = self.stable_spans(partitions), self._admin.offsets_at(partitions, timestamp)
        return {p: Span(max(start, firsts[p] - 1), end) for p, (start, end) in spans.items() if firsts[p] < end}

    def has_lag(self, partitions: Collection[Partition]) -> bool:
        """Whether the application has yet to read some of them. It blocks."""
        committed = self._admin.committed(self._group, partitions, stable=False)
        spans = self.stable_spans(partitions)
        return any((committed[p].offset if p in committed else start) < end for p, (start, end) in spans.items())

    def scan(self, work: Callable[[], T], *, is_short: bool = False) -> Future[T]:
        """A short one reads only a few records, so it need not wait for the others."""
        future = (self._pool if is_short else self.scans).submit(work)
        future.add_done_callback(lambda _: self._on_done())
        return future

    def if_whole(self, questions: Collection[Question], act: Callable[[], None]) -> None:
        """Call `act` in the background, if every changelog in question turns out to be whole."""

        def look_and_act() -> None:
            with suppress(KafkaTrouble):
                if all(found.is_whole(log) for found in map(self._find, questions) for log in found.extents):
                    act()

        self._pool.submit(look_and_act)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self.scans.shutdown(cancel_futures=True)

    def _find(self, question: Question) -> Found:
        # Coordination's rule 6. Once the offsets are stable, the last owner's transaction has an outcome, and all that
        # it logged lies below the high watermark. The last stable offset would not do: the markers may be on their way.
        inputs = question.inputs if question.active else ()
        committed = self._admin.committed(self._group, inputs)
        partitions = [*inputs, *question.changelogs]
        ends, starts = self._admin.end_offsets(partitions), self._admin.start_offsets(partitions)
        topics = self._admin.describe(topic for topic, _ in partitions)
        for name, _ in partitions:
            if name not in topics or topics[name].id != question.topic_ids[name]:
                raise KafkaTrouble(Reason.TOPIC_MISSING, f"Topic {name} has just been deleted.")
        spans = {p: Span(min(starts[p], ends[p]), ends[p]) for p in partitions}
        return Found(committed, spans, self._extents(question, committed, spans))

    def _extents(
        self, question: Question, committed: Mapping[Partition, Committed], spans: Mapping[Partition, Span]
    ) -> dict[Partition, Extent]:
        if not question.active and any(spans[changelog].start > 0 for changelog in question.changelogs):
            # After the starts, since the task's owner commits a note before it trims by it.
            committed = self._admin.committed(self._group, question.inputs, stable=False)
        noted, extents = noted_extents(committed.values()), {}
        for changelog, layout in question.changelogs.items():
            extent, span = noted.get(tag(question.topic_ids[changelog[0]])), spans[changelog]
            if extent is None and span.start > 0 and isinstance(layout, SegmentedLayout):
                extent = Extent(span.start) if lost_only_expired(self.kafka, changelog, span, layout) else None
            extents[changelog] = extent or Extent()
        return extents
