"""A task's part in `engine/deaths`. It stands between the inputs and their compiled code for the first few commits."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

from tailrace.engine.deaths.evidence import Place
from tailrace.engine.deaths.trail import InputTrail, Trail
from tailrace.engine.notes.writer import Offsets
from tailrace.engine.task.blame import running_line
from tailrace.engine.task.partition_group import RecordQueue
from tailrace.engine.task.verdicts import Verdict, Verdicts
from tailrace.errors import ProcessingError
from tailrace.failure import Failure
from tailrace.processors.code import line_at
from tailrace.processors.context import TaskContext
from tailrace.processors.deferred.deferral import WaitingRecords
from tailrace.processors.in_hand import Message
from tailrace.times import UNKNOWN
from tailrace.topology import SubTopology

_WATCHED_COMMITS = 5

_Read = Callable[[Iterable[Message]], None]
_Stamp = Callable[[Message], int]


class WorkerDied(ProcessingError):
    """Never raised: it is the error in the `Failure` of a record that was in hand whenever its worker died."""


class _Input(NamedTuple):
    trail: InputTrail
    source: Place
    careful_to: int
    watched_to: int
    """The last offset that the evidence tells of."""


class DeathWatch:
    """`starts` has the offset from which each input is to be read. Without a `trail` it does nothing."""

    def __init__(
        self,
        trail: Trail | None,
        subtopology: SubTopology,
        topic_ids: Mapping[str, str],
        partition: int,
        starts: Mapping[str, int],
    ) -> None:
        self._trail, self._partition = trail, partition
        self._inputs: dict[str, _Input] = {}
        self._covered: dict[str, tuple[RecordQueue, _Read, _Stamp | None]] = {}
        self._commits, self._has_read = 0, False
        for topic, start in starts.items():
            if trail is not None and (found := trail.of_input(topic_ids[topic], partition, start)) is not None:
                careful_to = found.evidence.careful_to(start)
                ahead = [offset for offset in found.evidence.suspects if offset >= start]
                node = subtopology.source_node(topic)
                source = Place() if node is None else Place(node.name, *node.origin or ())
                self._inputs[topic] = _Input(found, source, careful_to, max([careful_to, *ahead]))
        self.unfolded_until = {
            topic: each.careful_to + 1 for topic, each in self._inputs.items() if each.careful_to >= starts[topic]
        }

    def park_at_fatal_records(self, verdicts: Verdicts) -> None:
        for topic, each in self._inputs.items():
            for offset, suspect in each.trail.evidence.suspects.items():
                if each.trail.evidence.is_fatal(offset):
                    at = suspect.place
                    error = WorkerDied(f"the worker died {suspect.deaths} times while it had this record in hand")
                    failure = Failure(error, "processing", at.step, at.file, at.line, topic, self._partition, offset)
                    verdicts.remember(topic, offset, Verdict("park", failure))

    def cover(self, queues: Mapping[str, RecordQueue], context: TaskContext) -> None:
        """Call it whenever the task has a new queue."""
        for topic in self._inputs.keys() & queues.keys():
            queue, watched = queues[topic], self._inputs[topic]
            if topic not in self._covered or self._covered[topic][0] is not queue:
                self._covered[topic] = queue, queue.read, queue.stamp
                queue.read = partial(self._read, watched, queue.read, context)
                queue.stamp = queue.stamp and partial(self._stamp, watched, queue.stamp)

    def note_commit(self, offsets: Offsets) -> None:
        """`offsets` lacks the streams that still wait for a table to be preloaded."""
        if not self._inputs:
            return
        for topic in self._inputs.keys() & offsets.keys():
            self._inputs[topic].trail.note_commit(offsets[topic][0])
        is_past = all(topic in offsets and offsets[topic][0] > each.watched_to for topic, each in self._inputs.items())
        self._commits, self._has_read = self._commits + (is_past and self._has_read), False
        if self._commits >= _WATCHED_COMMITS:
            for queue, read, stamp in self._covered.values():
                queue.read, queue.stamp = read, stamp
            self._inputs, self._covered = {}, {}

    def _read(self, watched: _Input, read: _Read, context: TaskContext, messages: Iterable[Message]) -> None:
        """An exception that ends the worker, such as `SystemExit`, leaves its record in hand."""
        self._has_read = True
        trail = watched.trail
        try:
            if watched.watched_to < 0:
                read(trail.beginning(messages))
            else:
                for message in trail.beginning(messages):
                    self._read_one(watched, read, context, message)
        except BaseException as error:
            if not _ends_the_worker(error):
                trail.put_down()
            raise
        trail.put_down()

    def _read_one(self, watched: _Input, read: _Read, context: TaskContext, message: Message) -> None:
        if message.offset() in watched.trail.evidence.suspects:
            with self._tracing(context):
                read((message,))
                context.drain()
        else:
            read((message,))
            if message.offset() <= watched.careful_to:
                context.drain()

    def _stamp(self, watched: _Input, stamp: _Stamp, message: Message) -> int:
        """`timestamp=` and the serdes also run ahead of a record's turn, to choose between inputs.

        A suspect needs its true time, since it may be sound, and what it joins depends on when it is taken.
        """
        offset, evidence = message.offset(), watched.trail.evidence
        if offset in evidence.suspects:
            if evidence.is_fatal(offset):
                return UNKNOWN  # it is never processed: the task parks as soon as it is first
            assert self._trail is not None
            self._trail.note_place(watched.source)
        with watched.trail.looking_at(offset):
            return stamp(message)

    @contextmanager
    def _tracing(self, context: TaskContext) -> Iterator[None]:
        """Keeps the running step in the trail. A deferred call runs elsewhere, so while one is open it is its step."""
        trail, latest, is_dying = self._trail, None, False
        assert trail is not None

        def trace(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal latest, is_dying
            is_dying |= event == "exception" and _ends_the_worker(argument[1])
            if is_dying or line_at(frame, frame.f_lineno) is None:
                return None
            line = running_line(frame.f_back if event == "return" else frame)
            deferring = (each.step for each in context.deferrals if isinstance(each, WaitingRecords) and each.pending)
            if (step := next(deferring, None if line is None else line.step)) is not None and step is not latest:
                latest = step
                trail.note_place(Place(step.name, *step.origin or ()))
            return trace

        debugger = sys.gettrace()
        sys.settrace(trace)
        try:
            yield
        finally:
            sys.settrace(debugger)


def _ends_the_worker(error: BaseException) -> bool:
    """A serde wraps a `MemoryError` in an error of its own."""
    return (
        not isinstance(error, Exception) or isinstance(error, MemoryError) or isinstance(error.__cause__, MemoryError)
    )
