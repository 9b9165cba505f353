"""Watches a sandbox's steps through the compiler's probe, and writes down what each of them does."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import msgspec

from tailrace.engine.task.blame import running_line
from tailrace.errors import SerdeError
from tailrace.failure import Failure
from tailrace.logs import redact
from tailrace.ports import Message
from tailrace.processors.code import Author, Code, Names
from tailrace.processors.joins.streams import StreamJoinSide
from tailrace.processors.operator import Operator
from tailrace.processors.stateless import BranchArm, DropNulls, Filter, Peek
from tailrace.processors.tables import FilterRows
from tailrace.sandbox.outcome import Event, Hop, Outcome
from tailrace.sandbox.side_effects import Consent
from tailrace.serdes.plain import to_plain
from tailrace.spec.status import Drops
from tailrace.state import StoreSchema
from tailrace.state.layout import ChangelogRecord
from tailrace.topology import Blueprint

_MOST_EVENTS = 2000
_MOST_BYTES = 8 << 20
_OF_FAILURES = "skipped", "dead_letter"


class _Tally(NamedTuple):
    """What a step has done so far. The difference over one record is what it did with that."""

    results: int
    drops: Counter[str]
    unmatched: int


class Tracer:
    """A `Probe` that writes what it sees to the outcome that `begin` was last given."""

    def __init__(self, blueprint: Blueprint, consent: Consent) -> None:
        self._blueprint, self._consent = blueprint, consent
        self._results: Counter[str] = Counter()
        self._outcome = Outcome()
        self._hop: Hop | None = None
        self._events = self._bytes = 0

    def begin(self, outcome: Outcome) -> None:
        self._outcome, self._events, self._bytes = outcome, 0, 0

    def enter(self, hop: Hop | None) -> None:
        """While it is in no hop, as when a task starts, it writes down no events."""
        self._hop = hop

    # The probe

    @contextmanager
    def taking(self, code: Code, record: Names) -> Iterator[None]:
        before = code.assign("before", f"{code.constant('take', partial(self._take, code.step))}()")
        with code.block(f"if {before} is not None"):
            yield
            code.line(f"{code.constant('judge', partial(self._judge, code.step))}({before})")

    def giving(self, code: Code, record: Names) -> None:
        gave = code.constant("gave", partial(self._gave, code.step))
        code.line(f"{gave}({record.key}, {record.value}, {record.timestamp})")

    def _take(self, step: Author) -> _Tally | None:
        """None if the step must not be given the record."""
        node = self._blueprint.graph.nodes[step.name]
        if self._consent.refuses(node):
            self._note(step, "not_called")
            if self._hop is not None and step.name not in self._outcome.not_called:
                self._outcome.not_called.append(step.name)
            if not isinstance(node.operator, Peek):
                return None
        return self._tally(step)

    def _gave(self, step: Author, key: Any, value: Any, timestamp: int) -> None:
        self._results[step.name] += 1
        self._note(step, "gave", key=key, value=value, timestamp=timestamp)

    def _judge(self, step: Author, before: _Tally) -> None:
        after, operator = self._tally(step), self._blueprint.graph.nodes[step.name].operator
        reasons, lateness = after.drops - before.drops, step.context.drops.by_step[step.name].lateness
        for reason in reasons:
            detail = None
            if lateness is not None and reason in ("late", "partly_late"):
                detail = f"{lateness.most:,g} s behind the step's time, which is more than {lateness.option}= allows"
            self._note(step, reason, detail=detail)
        if after.unmatched > before.unmatched:
            self._note(step, "unmatched")
        elif not reasons and after.results == before.results and not operator.defers:
            self._note(step, _why_no_result(operator))

    def _tally(self, step: Author) -> _Tally:
        drops = step.context.drops.by_step[step.name]
        return _Tally(self._results[step.name], drops.by_reason.copy(), drops.unmatched)

    # What the sandbox tells it

    def sent(self, message: Message) -> None:
        if (step := _running_step()) is not None:
            self._results[step.name] += 1
        key, value = message.key(), message.value()
        if (codecs := self._blueprint.codecs(message.topic(), prefer="writer")) is not None:
            with suppress(SerdeError):
                key, value = codecs[0].decode(key), codecs[1].decode(value)
        self._note(step, "sent", key=key, value=value, timestamp=message.timestamp()[1], place=message.topic())

    def used_row(self, kind: str, store: StoreSchema, record: ChangelogRecord) -> None:
        key: object
        value: object
        key, value, timestamp = record
        with suppress(SerdeError):
            key, value = store.decode_changelog(*record[:2])
        dated = timestamp if timestamp >= 0 else None
        self._note(_running_step(), kind, key=key, value=value, timestamp=dated, place=store.name)

    def failed(self, failure: Failure) -> None:
        self._outcome.failures.append(failure)
        self._add(Event(failure.step, "failed", detail=redact(f"{type(failure.error).__name__}: {failure.error}")))

    def committed(self, step: str, drops: Drops) -> None:
        """It also tells of drops that no record's way led to, such as a source's or those of a held record."""
        if self._hop is None:
            return
        reasons = Counter({reason: n for reason, n in drops.by_reason.items() if reason not in _OF_FAILURES})
        self._outcome.dropped += reasons
        self._outcome.unmatched += Counter({step: drops.unmatched})
        for kind in (*reasons, *(["unmatched"] if drops.unmatched else [])):
            if not any((event.step, event.kind) == (step, kind) for event in self._hop.events):
                self._add(Event(step, kind))

    def _note(self, step: Author | None, kind: str, **fields: Any) -> None:
        release = None if step is None else step.context.failures.release
        by_time = release is not None and release.is_by_time
        self._add(Event(None if step is None else step.name, kind, by_time=by_time, **fields))

    def _add(self, event: Event) -> None:
        if self._hop is None:
            return
        if event.kind != "failed" and (self._events >= _MOST_EVENTS or self._bytes >= _MOST_BYTES):
            self._outcome.events_left_out += 1
            return
        if event.key is not msgspec.UNSET:  # copied now, since a later step may change the objects
            event.key, event.value = to_plain(event.key), to_plain(event.value)
        self._events, self._bytes = self._events + 1, self._bytes + len(repr(event))
        self._hop.events.append(event)


def _running_step() -> Author | None:
    line = running_line(inspect.currentframe())
    return None if line is None else line.step


def _why_no_result(operator: Operator) -> str:
    if isinstance(operator, Filter | FilterRows | DropNulls | BranchArm):
        return "filtered"
    if isinstance(operator, StreamJoinSide):
        return "unmatched"
    return "held" if operator.releases or not operator.forwards_updates else "no_result"
