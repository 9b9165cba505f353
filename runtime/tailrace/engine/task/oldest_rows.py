"""Reads ahead the oldest rows that a task's backlog is to join. `processors/oldest_rows.py` says when it joins them.

1. The first records of the topics show whether the streams have a backlog of which the tables cannot tell. After an
   outage, gaps in the offsets that the tables have yet to read show it.
2. If so, the tables' topics are copied to a file. Both of these steps are done in the background.
3. The tables' own steps make the rows from that file, a little at each turn, since only the data loop runs user code.

A table that reaches its join through a repartition is read whole by each task, so that no task waits for another.
"""

from __future__ import annotations

import logging
import struct
import tempfile
import threading
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice
from typing import IO, Any, NamedTuple, TypeAlias, TypeVar

import msgspec

from tailrace.engine.restore.rules import Span
from tailrace.engine.restore.state_manager import RestoreContext
from tailrace.engine.task.scratch_tables import Fields, PlainMessage, ScratchTables
from tailrace.errors import StateError
from tailrace.ports import Message, Partition, partition_of
from tailrace.processors.lasting import Lasting
from tailrace.processors.oldest_rows import OldestCopy, OldestRows
from tailrace.state import TaskState
from tailrace.times import NEVER, UNKNOWN
from tailrace.topology import Blueprint, TaskId
from tailrace.topology.table_origins import Lineage, TableMeeting, keeping_oldest_rows, topics_read

log = logging.getLogger("tailrace.worker")

T = TypeVar("T")
_Steps: TypeAlias = Generator[None, None, T]
"""Work that yields whenever the data loop should get on with something else."""

_HEAD = 64  # offsets
_PIECE = 200  # records
_TURN_SECONDS = 0.02
_SIZE = struct.Struct(">I")
_decode_piece = msgspec.msgpack.Decoder(list[tuple[str, Fields]]).decode


class Outage(NamedTuple):
    """Where compaction may have removed rows that the task has yet to take."""

    unread: Mapping[Partition, Span]
    """Of the compacted tables that it reads itself."""
    relayed: Collection[str]
    """The compacted topics that reach it through a repartition."""
    time: int
    """The task's, which tells how much it has had of those. Their offsets do not, since other tasks move them on."""


class OldestRowsReader:
    """`starts` has the offsets that the task starts from. Rows that are dated after `latest` are left out."""

    def __init__(
        self,
        task: TaskId,
        blueprint: Blueprint,
        context: RestoreContext,
        state: TaskState,
        starts: Mapping[str, int],
        meetings: Sequence[TableMeeting],
        latest: int,
        *,
        is_first_start: bool,
        outage: Outage | None,
    ) -> None:
        self.backlog_end = UNKNOWN
        """Once it has finished: the latest timestamp in the tables, unless no join needs their oldest rows."""
        self.is_busy = False
        """Whether it has work for the data loop at once."""
        self._task, self._blueprint, self._context, self._state = task, blueprint, context, state
        self._starts, self._meetings, self._latest, self._is_first_start = starts, meetings, latest, is_first_start
        self._outage = outage
        self._tables = {name: table for meeting in meetings for name, table in meeting.stores.items()}
        self._copies: dict[str, OldestCopy] = {}
        self._cancelled, self._opened = threading.Event(), ExitStack()
        self._job: Future[Any] | None = None
        self._steps = self._read()

    def step(self) -> bool:
        """Says whether it has finished. After an exception, call `cancel`."""
        try:
            return next(self._steps, True) is True
        except OSError as error:
            raise StateError(f"cannot copy a table's topic to {self._state.directory}: {error.strerror}") from None

    def hand_over(self, lasting: Lasting) -> None:
        if self.backlog_end != UNKNOWN:
            OldestRows.of(lasting).fill(lasting, self._copies, self._opened.pop_all().close)
        self._opened.close()

    def cancel(self) -> None:
        self._cancelled.set()
        if self._job is not None and not self._job.cancel():
            wait([self._job])
        self._steps.close()
        self._opened.close()

    def _read(self) -> _Steps[None]:
        if self._outage is not None and not (yield from self._in_background(partial(self._has_gaps, self._outage))):
            return
        heads, spans = yield from self._in_background(self._find_heads, is_short=True)
        if not heads:
            return
        nodes = [node for table in self._tables.values() for node in table.nodes]
        part = keeping_oldest_rows(self._blueprint, [*nodes, *(n for m in self._meetings for n in m.stream.origins)])
        directory, partitioning = self._state.directory / "~oldest", self._context.setup.partitioning
        scratch = ScratchTables(part, partitioning, directory, self._state.budget)
        self._opened.callback(scratch.drop)
        times = {p: [scratch.timestamp(p[0], message) for message in messages] for p, messages in heads.items()}
        for name, table in self._tables.items():
            tells_from = max(self._tells_from(topic, table, times, spans) for topic in self._topics(table))
            if not self._is_first_start or self._earliest_to_meet(name, times) < tells_from:
                self._copies[name] = OldestCopy(scratch.stores[name], tells_from)
        if self._copies:
            wanted = {p: spans[p] for name in self._copies for p in self._partitions(self._tables[name])}
            topics = " and ".join(sorted({topic for topic, _ in wanted}))
            log.info("Reading the oldest rows of %s, for a backlog to join", topics, extra={"task": str(self._task)})
            yield from self._fill(scratch, wanted)

    def _in_background(self, work: Callable[[], T], *, is_short: bool = False) -> _Steps[T]:
        job: Future[T] = self._context.lookups.scan(work, is_short=is_short)
        self._job = job
        while not job.done():
            yield
        return job.result()

    # Whether there is such a backlog

    def _has_gaps(self, outage: Outage) -> bool:
        """Transactions leave gaps too, which cannot be told from those of compaction."""
        unread, lookups = dict(outage.unread), self._context.lookups
        if outage.relayed:
            steps = {node for table in self._tables.values() for node in table.nodes}
            on_the_way = topics_read(self._blueprint, self._context.setup.partitioning, steps)
            if lookups.has_lag(self._all_partitions(*on_the_way)):  # or the task has only been idle
                unread |= lookups.spans_since(self._all_partitions(*outage.relayed), outage.time + 1)
        return sum(1 for _ in self._records(unread)) < sum(end - start for start, end in unread.values())

    def _topics(self, lineage: Lineage) -> list[str]:
        return topics_read(self._blueprint, self._context.setup.partitioning, lineage.origins)

    def _all_partitions(self, *topics: str) -> list[Partition]:
        counts = self._context.setup.partitioning.topics
        return [(topic, number) for topic in topics for number in range(counts[topic])]

    def _partitions(self, lineage: Lineage) -> list[Partition]:
        """Those whose records can reach this task."""
        every = self._all_partitions(*self._topics(lineage))
        return [each for each in every if lineage.is_repartitioned or each[1] == self._task.partition]

    def _find_heads(self) -> tuple[dict[Partition, list[Message]], dict[Partition, Span]]:
        """The first few records of each partition. There are none if the streams or the tables are empty."""
        tables = {p for table in self._tables.values() for t in self._topics(table) for p in self._all_partitions(t)}
        streams = {p for meeting in self._meetings for p in self._partitions(meeting.stream) if self._is_first_start}
        spans = self._context.lookups.stable_spans(tables | streams)
        for topic, number in streams:
            if number == self._task.partition and topic in self._starts:
                spans[topic, number] = spans[topic, number]._replace(start=self._starts[topic])
        filled = {partition: span for partition, span in spans.items() if span.start < span.end}
        if tables.isdisjoint(filled) or (streams and streams.isdisjoint(filled)):
            return {}, spans
        heads: dict[Partition, list[Message]] = {}
        for message in self._records({p: Span(start, min(start + _HEAD, end)) for p, (start, end) in filled.items()}):
            heads.setdefault(partition_of(message), []).append(message)
        for partition in filled.keys() - heads.keys():  # it begins with aborted records, or has been compacted
            with closing(self._records({partition: filled[partition]})) as records:
                heads[partition] = list(islice(records, 1))
        return heads, spans

    def _tells_from(
        self, topic: str, table: Lineage, times: Mapping[Partition, list[int]], spans: Mapping[Partition, Span]
    ) -> int:
        """The time of a topic's first record. A partition that has lost records tells only from its own first."""
        if self._context.is_compacted(topic):
            return NEVER
        firsts = {p: times[p][0] for p in self._all_partitions(topic) if times.get(p)}
        trimmed = (firsts[p] for p in self._partitions(table) if p in firsts and spans[p].start > 0)
        return max([min(firsts.values(), default=UNKNOWN), *trimmed])

    def _earliest_to_meet(self, store: str, times: Mapping[Partition, list[int]]) -> int:
        streams = (p for meeting in self._meetings if store in meeting.stores for p in self._partitions(meeting.stream))
        return min((time for p in streams for time in times.get(p, ()) if time >= 0), default=NEVER)

    # Making the rows

    def _records(self, spans: Mapping[Partition, Span]) -> Generator[Message, None, None]:
        ranges = {partition: span for partition, span in spans.items() if span.start < span.end}
        return self._context.lookups.kafka.read_ranges(ranges, self._cancelled)

    def _fill(self, scratch: ScratchTables, spans: Mapping[Partition, Span]) -> _Steps[None]:
        clock, latest = self._context.clock, UNKNOWN
        self._state.directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=self._state.directory) as file:
            yield from self._in_background(lambda: _write_pieces(file, self._records(spans)))
            self.is_busy, turn_ends = True, clock.monotonic() + _TURN_SECONDS
            for piece in _read_pieces(file):
                dated = [(scratch.timestamp(topic, message), topic, message) for topic, message in piece]
                dated = [each for each in dated if each[0] <= self._latest]
                latest = max([latest, *(timestamp for timestamp, _, _ in dated)])
                scratch.take((topic, message) for _, topic, message in dated)
                if clock.monotonic() > turn_ends:
                    yield
                    turn_ends = clock.monotonic() + _TURN_SECONDS
        scratch.write_out()
        self.backlog_end = latest


def _write_pieces(file: IO[bytes], messages: Iterable[Message]) -> None:
    file.seek(0)
    file.truncate()  # a job may be tried again
    records = ((each.topic(), (each.key(), each.value(), each.timestamp(), each.headers())) for each in messages)
    while piece := list(islice(records, _PIECE)):
        data = msgspec.msgpack.encode(piece)
        file.write(_SIZE.pack(len(data)) + data)


def _read_pieces(file: IO[bytes]) -> Iterator[list[tuple[str, PlainMessage]]]:
    file.seek(0)
    while size := file.read(_SIZE.size):
        yield [(topic, PlainMessage(fields)) for topic, fields in _decode_piece(file.read(*_SIZE.unpack(size)))]
