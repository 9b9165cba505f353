"""Punctuation, with Java's timing: a stream schedule starts at 0, and missed intervals collapse into one call.

An abort replaces every processor with a new instance, but the schedules go back to how they stood at the last commit:

1. One that `init` made gets the function that the new instance's `init` gives it, and keeps its place.
2. One that was made later goes on calling the function that it has, so its instance is closed only after it.
3. If the new instance asks for the same as one of those, it takes that one over. A processor that remembers in an
   attribute whether it has made its schedule would otherwise have one more after every abort.
"""

from __future__ import annotations

import heapq
import logging
import re
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from tailrace.processors.lasting import Lasting, Position
from tailrace.times import NEVER

log = logging.getLogger(__name__)

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


class Request(NamedTuple):
    """What a processor has asked for."""

    step: str
    lane: int
    interval_ms: int
    function: Callable[[int], object]
    processor: object
    fire: Callable[[str, Request, int], None]
    """Calls the function. It is given the schedule's name, this request and the time."""


class Schedule:
    """What `context.schedule` returns."""

    def __init__(self, schedules: Schedules, name: str, order: int, due: int, request: Request) -> None:
        self._schedules, self._name, self._order = schedules, name, order
        self._due = due
        self._request: Request | None = request  # None once it is cancelled
        self._committed: tuple[int, Request | None] = due, None
        self._from_init = False

    def cancel(self) -> None:
        self._request = None
        self._schedules._changed.add(self)


class Schedules:
    """All of one task's schedules. A lane is a clock: stream time, or the monotonic one."""

    def __init__(self, lasting: Lasting) -> None:
        self._lanes: tuple[list[tuple[int, int, Schedule]], ...] = [], []
        self._order = count()
        self._changed: set[Schedule] = set()  # since the last commit
        self._from_init: dict[tuple[str, str], Schedule] = {}
        self._survivors: list[Schedule] = []  # of the last abort
        self._earlier_processors: dict[int, object] = {}  # by id, those whose functions the survivors call
        self._unclaimed: dict[Hashable, list[Schedule]] | None = None
        self._closing: list[tuple[object, Callable[[], object]]] = []
        lasting.follow(self)

    def add_in_init(self, name: str, first: int, request: Request) -> Schedule:
        """Each instance's `init` makes its schedules under the same names."""
        if (schedule := self._from_init.get((request.step, name))) is None:
            schedule = self._from_init[request.step, name] = Schedule(self, name, next(self._order), first, request)
            schedule._from_init = True
        if schedule._request is not None:
            schedule._request, schedule._committed = request, (schedule._due, request)
            self._enqueue(schedule, request.lane)
        return schedule

    def add(self, name: str, first: int, request: Request) -> Schedule:
        if (schedule := self._take_over(request)) is None:
            schedule = Schedule(self, name, next(self._order), first, request)
            self._enqueue(schedule, request.lane)
        schedule._request = request
        self._changed.add(schedule)
        return schedule

    def run(self, lane: int, now: int, stops: Callable[[], bool]) -> int:
        """Fires what is due, until it `stops`, and says when more will be."""
        queue = self._lanes[lane]
        while queue and queue[0][0] <= now and not stops():
            due, _, schedule = heapq.heappop(queue)
            if (request := schedule._request) is not None:
                schedule._due = due + ((now - due) // request.interval_ms + 1) * request.interval_ms
                self._enqueue(schedule, lane)
                self._changed.add(schedule)
                request.fire(schedule._name, request, now)
        return queue[0][0] if queue else NEVER

    def close_when_unused(self, processor: object, close: Callable[[], object]) -> None:
        """At once, unless a schedule of the processor has outlasted the abort."""
        if id(processor) in self._earlier_processors:
            self._closing.append((processor, close))
        else:
            close()

    def commit(self, position: Position) -> None:
        for schedule in self._changed:
            schedule._committed = schedule._due, schedule._request
        self._changed.clear()

    def roll_back(self) -> None:
        for schedule in self._changed:
            schedule._due, schedule._request = schedule._committed
        known = self._changed.union(schedule for queue in self._lanes for _, _, schedule in queue)
        self._start_from([each for each in known if each._request is not None and not each._from_init])

    def close(self) -> None:
        self._start_from([])

    def _start_from(self, survivors: list[Schedule]) -> None:
        self._survivors, self._unclaimed = sorted(survivors, key=lambda each: each._order), None
        self._changed, self._lanes = set(), ([], [])
        for schedule, request in self._surviving():
            self._enqueue(schedule, request.lane)
        self._earlier_processors = {id(each.processor): each.processor for _, each in self._surviving()}
        closing, self._closing = self._closing, []
        for processor, close in closing:
            if id(processor) in self._earlier_processors:
                self._closing.append((processor, close))
                continue
            try:
                close()
            except Exception:
                log.exception("A processor failed to close")

    def _enqueue(self, schedule: Schedule, lane: int) -> None:
        heapq.heappush(self._lanes[lane], (schedule._due, schedule._order, schedule))

    def _surviving(self) -> Iterator[tuple[Schedule, Request]]:
        return ((each, each._request) for each in self._survivors if each._request is not None)

    def _take_over(self, request: Request) -> Schedule | None:
        if not self._survivors or id(request.processor) in self._earlier_processors:
            return None
        if self._unclaimed is None:
            self._unclaimed = {}
            for schedule, earlier in self._surviving():
                self._unclaimed.setdefault(_likeness(earlier), []).append(schedule)
        alike = self._unclaimed.get(_likeness(request), [])
        while alike:
            if (schedule := alike.pop(0))._request is not None:
                return schedule
        return None


def _likeness(request: Request) -> Hashable:
    """Equal for two instances' requests if they run the same code on the same things, such as a key."""

    def describe(item: Any, depth: int = 0) -> Hashable:
        if item is request.processor or isinstance(item, Schedule):
            return None
        if isinstance(item, partial):
            parts = [item.func, *item.args, *item.keywords.values()]
        elif hasattr(item, "__func__"):
            parts = [item.__func__, item.__self__]
        elif hasattr(item, "__code__") and depth < 3:  # a function may hold itself
            parts = [item.__code__, *(item.__defaults__ or ()), *map(_contents, item.__closure__ or ())]
        else:
            return None if item is None else _ADDRESS.sub("", repr(item))
        return tuple(describe(part, depth + 1) for part in parts)

    return request.step, request.lane, request.interval_ms, describe(request.function)


def _contents(cell: Any) -> Any:
    """None for a variable that has yet to be set, as one that is to hold the schedule itself."""
    with suppress(ValueError):
        return cell.cell_contents
    return None
