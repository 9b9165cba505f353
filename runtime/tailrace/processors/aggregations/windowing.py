"""What the three kinds of windowed aggregation share: their clock, their late records, and closing.

With T the latest timestamp that the aggregation has seen, a window is closed once its store time (a time window's
start, a session's end) is below `T - lifetime`. A closed window takes no more records, and with `emit="close"` it is
forwarded as it closes. T and how far closing has got are committed with the offsets, so both survive a restart.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tailrace.processors.advancing import Advancer
from tailrace.processors.aggregations.closing import Closer
from tailrace.processors.aggregations.rules import UpdateRule
from tailrace.processors.aggregations.updates import Announce, Updates
from tailrace.processors.clocks import Clock
from tailrace.processors.code import Code, Names
from tailrace.processors.context import Forward
from tailrace.processors.holding import follow_idle_time, hold_until
from tailrace.processors.operator import Operator
from tailrace.processors.sink import Sink
from tailrace.processors.step import Step
from tailrace.state.keys import time_at
from tailrace.state.layout import Layout
from tailrace.state.logged import LoggedStore
from tailrace.state.segments import SegmentedLayout
from tailrace.times import UNKNOWN
from tailrace.windows import Windows

W = TypeVar("W", bound=Windows)


@dataclass
class WindowAggregate(Operator, Generic[W]):
    store: str
    rule: UpdateRule
    windows: W
    on_close: bool
    late: Sink | None
    merger: Callable[[Any, Any, Any], Any] | None
    leads: bool
    """False for all but one input of a cogroup, which share a store and a clock."""

    gives_changes = passes_original = True

    def __post_init__(self) -> None:
        self.forwards_updates, self.releases = not self.on_close, self.on_close
        self.uses_value = self.passes_value = self.rule.uses_value

    @classmethod
    def layout(cls, windows: W, retention_ms: int, *, on_close: bool) -> SegmentedLayout:
        raise NotImplementedError

    @property
    def lifetime_ms(self) -> int:
        raise NotImplementedError

    @property
    def clock_name(self) -> str:
        return f"{self.store} time"

    @property
    def holds_ms(self) -> int:
        return self.lifetime_ms + 1 if self.on_close else 0

    def needs_time(self, stores: Sequence[Layout]) -> bool:
        return True

    def bounds(self, row_key: bytes) -> tuple[int, int]:
        """The start and end of a row's window."""
        raise NotImplementedError

    def result_time(self, row_key: bytes, row: bytes) -> int:
        return time_at(row)

    def side_outputs(self) -> tuple[Sink, ...]:
        return () if self.late is None else (self.late,)

    def gives_updates(self, step: Step) -> bool:
        return bool(step.children) and not self.on_close

    def announcer(self, step: Step) -> Announce | None:
        """Where each update goes once it is written through, if anywhere."""
        return Updates(step, step.store(self.store).schema).function() if self.gives_updates(step) else None

    def dropper(self, step: Step) -> Forward:
        """What to call with a record that no open window would take."""
        send, clock = None if self.late is None else self.late.sender(step), step.clock(self.clock_name)

        def drop(key: Any, value: Any, timestamp: int) -> None:
            step.drop_late(clock.time - timestamp)
            if send is not None:
                send(key, value, timestamp)

        return drop

    def clock(self, step: Step, store: LoggedStore, settle: Callable[[], None]) -> tuple[Clock, Callable[[], None]]:
        """The clock, and what to call once it has moved, before the record is added to any window.

        `settle` puts the totals that are held back in the store.
        """
        clock = step.clock(self.clock_name)
        holds = self.on_close and bool(step.children)
        closer = Closer(self, step, store, settle) if holds else None
        close = (lambda: None) if closer is None else closer.close
        if self.leads and closer is not None:
            hold_until(step, clock, closer.next_due, close)
        elif self.leads:
            follow_idle_time(step, clock, close)
        return clock, close

    def advancer(self, step: Step) -> Advancer:
        return Advancer.of(step, step.clock(self.clock_name), [step.store(self.store)])

    @contextmanager
    def admitting(self, step: Step, code: Code, record: Names) -> Iterator[str]:
        """Writes the code that drops a record with no key, and moves the clock on to any other.

        What is written within it runs for those others. It gives the variable with the key's bytes.
        """
        with code.block(f"if {record.key} is None"):
            code.line(f"{code.constant('drop', step.drop)}('null_key')")
        with code.block("else"):
            key = code.encode_key(step.store(self.store).schema.keys, record)
            code.note_effect()
            code.line(f"{code.constant('drops', step.drops)}.records += 1")
            self.advancer(step).inline(code, record.timestamp)
            yield key

    def earliest_open(self, step: Step) -> int:
        """A window that closed under a shorter grace stays closed, since its total may be gone or already final."""
        closed = step.clock(f"{self.store} closed")
        # Java's `onWindowClose` notes how far it has got under the store's own name.
        if closed.time == UNKNOWN and (java_mark := step.clock(self.store).time) != UNKNOWN:
            closed.time = max(self.last_closed_by_java(java_mark), UNKNOWN)
        if not (self.on_close and step.children):
            clock, noted = step.clock(self.clock_name), step.clock(f"{self.store} lifetime")
            former = noted.time
            if former == UNKNOWN:  # release 0.1.0 noted none
                former = self.lifetime_ms - self.windows.grace_ms + self.windows.stated_grace_ms
            if former < self.lifetime_ms:
                closed.time = max(closed.time, clock.time - former - 1)
            noted.time = self.lifetime_ms
        is_half_given = step.clock(f"{self.store} given").time != UNKNOWN
        return closed.time + 1 + is_half_given

    def last_closed_by_java(self, mark: int) -> int:
        """The latest store time that Java has given as final. Its mark is its clock less its grace."""
        return mark - (self.lifetime_ms - self.windows.grace_ms) - 1

    def may_start_in(self, earliest: int, latest: int) -> bool:
        """False if no window can have its store time in the range, which spares a look at the store."""
        return True
