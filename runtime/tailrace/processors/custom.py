"""The Processor API: a user's own class, with stores, schedules and timers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol

from tailrace.errors import ProcessingError, TopologyError
from tailrace.processors.advancing import time_holder
from tailrace.processors.context import Forward
from tailrace.processors.copying import private_copy
from tailrace.processors.expiry import expire_rows
from tailrace.processors.in_hand import NO_ORIGINAL
from tailrace.processors.operator import Operator
from tailrace.processors.schedules import Request, Schedule, Schedules
from tailrace.processors.step import Step
from tailrace.processors.timers import STREAM, WALL, Timers
from tailrace.records import Record
from tailrace.state.key_value import KeyValueLayout
from tailrace.state.layout import Layout
from tailrace.state.logged import LoggedStore
from tailrace.state.watched import WatchedRows
from tailrace.times import UNKNOWN, duration_ms, instant_ms

ClockName = Literal["stream", "wall"]


class RecordSource(NamedTuple):
    """Where the record at hand was read."""

    topic: str
    partition: int
    offset: int


class ProcessorLike(Protocol):
    def process(self, record: Record[Any, Any], /) -> None: ...


class Processor:
    """Subclass it and write `process`. Each task has its own instance, made anew whenever the task starts over."""

    context: ProcessorContext

    def init(self, context: ProcessorContext) -> None:
        self.context = context

    def process(self, record: Record[Any, Any]) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define process(self, record)")

    def on_timer(self, key: Any, timestamp: int) -> None:
        """Define it to use `context.set_timer`. `timestamp` is the time that the timer was set for."""

    def close(self) -> None:
        """The task is stopping. It is too late to forward or to write to a store."""


class ProcessorContext:
    """A processor's view of its task. It outlasts an abort, since a schedule's function may still be using it."""

    def __init__(self) -> None:
        self._views: dict[str, Any] = {}

    def _bind(self, step: Step, operator: Custom, forward: Callable[[str | None], Forward]) -> None:
        self._step = step
        self._task, self._in_hand, self._clocks = step.context, step.context.in_hand, step.context.clocks
        self._forwards = {child: forward(child) for child in (None, *step.children)}
        self._stores = {name: self._watched(step.store(name)) for name in operator.stores}
        self._hold_time = time_holder(step, list(map(step.store, operator.stores)))
        self._fixed_key = operator.fixed_key
        self._timers: Timers | None = None
        self._record: Record[Any, Any] | None = None
        self._original: tuple[Any, bytes | None, bool] = NO_ORIGINAL
        self._busy = False
        self._failures = step.context.failures
        self._schedules = self._task.once(Schedules, self._start_schedules)
        self._schedule_count = 0
        self._processor: object = None
        self._call_outside_record = step.own(self._outside_record)
        for name, earlier in self._views.items():  # an earlier instance may have kept them
            earlier.__dict__ = vars(self._view(name))

    @property
    def stream_time(self) -> int:
        """The latest timestamp that the task has taken, or -1 before the first."""
        return self._clocks.stream_time

    @property
    def wall_time(self) -> int:
        """The wall clock when the current batch began."""
        return self._clocks.wall_time

    @property
    def task_id(self) -> tuple[int, int]:
        """The sub-topology and the partition. As text it reads like `0_1`."""
        return self._task.task_id

    @property
    def source(self) -> RecordSource | None:
        """`None` in a punctuation or a timer."""
        if self._record is None or (place := self._in_hand.place) is None:
            return None
        return RecordSource(place[0], self._task.task_id[1], place[1])

    def forward(self, record: Record[Any, Any], to: str | None = None) -> None:
        """Passes a record to every child, or to the one named. If they fail, `on_error` decides, caught or not."""
        self._require_busy("forward")
        if self._failures.uncatchable is not None:
            raise self._failures.uncatchable
        if not isinstance(record, Record):
            raise ProcessingError(f"forward takes a Record, not {type(record).__name__}: see record.replace(...)")
        if to not in self._forwards:
            children = ", ".join(self._step.children) or "none"
            raise ProcessingError(f"{self._step.name} has no child named {to!r}; its children are: {children}")
        if self._fixed_key and self._record is not None and record.key != self._record.key:
            raise ProcessingError("process_values may not change the key: use process")
        timestamp = instant_ms(record.timestamp)
        if timestamp < UNKNOWN:
            raise ProcessingError(f"a forwarded record's timestamp cannot be negative, except -1 for none: {timestamp}")
        in_hand = self._in_hand
        outer, in_hand.headers = in_hand.headers, list(record.headers) if record.headers else None
        # The processor may keep the record, change it or forward it again.
        value = private_copy(record.value) if self._step.traits.lends_value else record.value
        if record.value is self._original[0]:
            in_hand.original = (value, self._original[1], True)
        try:
            self._forwards[to](private_copy(record.key), value, timestamp)
        except Exception as error:
            self._failures.note_uncatchable(error)  # it may have left later steps half done
            raise
        in_hand.headers = outer

    def store(self, name: str) -> Any:
        """One of the stores that the processor was given, or any global store.

        An error of its disk aborts the transaction, caught or not, and is never held against the record.
        """
        store = self._task.stores.get(name)
        if store is None or (name not in self._stores and store.schema.subtopology is not None):
            given = ", ".join(self._stores) or "none"
            raise TopologyError(f"{self._step.name} has no store {name!r}: add it to stores=[...], which has: {given}")
        if name not in self._views:
            self._views[name] = self._view(name)
        return self._views[name]

    def _view(self, name: str) -> Any:
        store = self._task.stores[name]
        return self._task.once(store, lambda: store.schema.layout.view(self._watched(store)))

    def _watched(self, store: LoggedStore) -> WatchedRows:
        return self._task.once((WatchedRows, store), partial(WatchedRows, store, self._task.failures.note_uncatchable))

    def commit(self) -> None:
        """Asks for a commit soon, between two records."""
        self._task.commit_requested = True

    def schedule(self, interval: timedelta, fn: Callable[[int], object], clock: ClockName = "stream") -> Schedule:
        """Calls `fn` with the current time at each interval. Schedules start afresh after a restart."""
        interval_ms, lane = duration_ms(interval, "interval", least=1), _lane(clock)
        self._schedule_count += 1
        # The count starts again on a replay, so by itself it could then name another schedule.
        maker = "" if (source := self.source) is None else f" of {source.topic}/{source.partition}@{source.offset}"
        name = f"schedule {self._schedule_count}{maker}"
        first = 0 if lane == STREAM else self._clocks.monotonic + interval_ms
        if lane == WALL:
            self._clocks.wake_by(first)
        add = self._schedules.add if self._busy else self._schedules.add_in_init
        return add(name, first, Request(self._step.name, lane, interval_ms, fn, self._processor, self._fire))

    def _fire(self, name: str, request: Request, now: int) -> None:
        # A schedule that this function makes belongs to the same instance as the function.
        present, self._processor = self._processor, request.processor
        # A wall-clock time does not come again on a replay, so it cannot tell one firing from another.
        time, now = (now, now) if request.lane == STREAM else (0, self.wall_time)
        self._step.attempt("schedule", name, None, time, self._call_outside_record, now, request.function, now)
        self._processor = present

    def set_timer(self, key: Any, at: int | datetime, clock: ClockName = "stream") -> None:
        """Has `on_timer` called for the key at that time, in place of any timer that it had. It survives restarts."""
        self._require_timers("set_timer").set(key, instant_ms(at), _lane(clock))

    def cancel_timer(self, key: Any) -> None:
        self._require_timers("cancel_timer").cancel(key)

    def _require_timers(self, what: str) -> Timers:
        if self._timers is None:
            raise TopologyError(f"{what} needs a processor that defines on_timer(self, key, timestamp)")
        return self._timers

    def _require_busy(self, what: str) -> None:
        if not self._busy:
            raise ProcessingError(f"{what} works only within process, a schedule's function or on_timer")

    def _start_schedules(self) -> Schedules:
        clocks, lasting = self._clocks, self._task.lasting
        schedules = lasting.once(Schedules, partial(Schedules, lasting))

        def run_stream() -> None:
            schedules.run(STREAM, clocks.stream_time, stream_stops)

        def run_wall() -> int:
            return schedules.run(WALL, clocks.monotonic, wall_stops)

        stream_stops, wall_stops = self._step.job("schedules", run_stream).stops, self._step.job(None, run_wall).stops
        self._step.after_record("schedules", run_stream)
        self._step.on_wall_clock(run_wall)
        return schedules

    def _within(self, record: Record[Any, Any] | None, now: int, function: Callable[..., object], *given: Any) -> None:
        for store in self._stores.values():
            store.record_time = now
        if self._hold_time is not None and record is not None:
            self._hold_time(now)
        self._record, self._busy = record, True
        try:
            function(*given)
        except Exception as error:
            if self._failures.uncatchable is None or error is self._failures.uncatchable:
                raise
        if self._failures.uncatchable is not None:
            raise self._failures.uncatchable
        self._record, self._busy = None, False

    def _start(self, init: Callable[[ProcessorContext], object]) -> None:
        try:
            init(self)
        except Exception as error:
            if self._failures.uncatchable is None or error is self._failures.uncatchable:
                raise
        if self._failures.uncatchable is not None:
            raise self._failures.uncatchable

    def _outside_record(self, now: int, function: Callable[..., object], *given: Any) -> None:
        self._within(None, now, function, *given)


def _lane(clock: str) -> int:
    if clock not in ("stream", "wall"):
        raise TopologyError(f"clock must be 'stream' or 'wall', not {clock!r}")
    return STREAM if clock == "stream" else WALL


class Factory:
    """Makes a processor for each task.

    Whether it needs a store for timers must be known when the topology is built. So a factory that is not a class is
    called then, and what it made goes to the first task.
    """

    def __init__(self, make: Callable[[], ProcessorLike]) -> None:
        if not callable(make):
            hint = f": pass {type(make).__name__}, not an instance" if hasattr(make, "process") else ""
            raise TopologyError(f"expected a Processor class, or a function that makes one{hint}")
        self._make = make
        self._spare = [] if isinstance(make, type) else [make()]
        kind = make if isinstance(make, type) else type(self._spare[0])
        if getattr(kind, "process", Processor.process) is Processor.process:
            raise TopologyError(f"{kind.__name__} must define process(self, record)")
        self.has_timers = getattr(kind, "on_timer", Processor.on_timer) is not Processor.on_timer

    def __call__(self) -> ProcessorLike:
        return self._spare.pop() if self._spare else self._make()


@dataclass
class Custom(Operator):
    factory: Callable[[], ProcessorLike]
    stores: tuple[str, ...]
    timer_store: str | None
    fixed_key: bool

    passes_original = True

    def needs_time(self, stores: Sequence[Layout]) -> bool:
        """Timers, and every kind of store but the plain one, go by time."""
        return not all(isinstance(layout, KeyValueLayout) for layout in stores)

    def bind(self, step: Step) -> Forward:
        return self.bind_to(step, step.forward)

    def bind_to(self, step: Step, forward: Callable[[str | None], Forward]) -> Forward:
        """`forward` gives the function that takes the processor's results for a child, or for all."""
        task = step.context
        context = task.lasting.once((ProcessorContext, step.name), ProcessorContext)
        context._bind(step, self, forward)
        for store in map(step.store, self.stores):
            if not store.schema.spec.is_table:
                task.once((expire_rows, store), partial(expire_rows, step, store, announce=False))
        in_hand = task.in_hand
        processor: Any = None
        process: Callable[[Record[Any, Any]], None]

        def start() -> None:
            nonlocal processor, process
            processor = context._processor = self.factory()
            process = processor.process
            # Also set here, so that an init() of the user's own need not call ours.
            if isinstance(processor, Processor):
                processor.context = context
            if hasattr(processor, "init"):
                context._start(processor.init)

        def close() -> None:
            context._busy = False
            if hasattr(processor, "close"):
                context._schedules.close_when_unused(processor, processor.close)

        def on_record(key: Any, value: Any, timestamp: int) -> None:
            record = Record(key, value, timestamp, list(in_hand.headers or ()))
            context._original = in_hand.original
            context._within(record, timestamp, process, record)

        if self.timer_store is not None:
            context._timers = Timers(
                step, self.timer_store, lambda key, at: context._outside_record(at, processor.on_timer, key, at)
            )
        step.at_start(start)
        step.at_close(close)
        return on_record
