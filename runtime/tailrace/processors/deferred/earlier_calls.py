"""The `map_async` calls that an abort has cut off, kept so that the replay need not make them again.

A call is used again only for the same record, and only if its value is still the same. A skipped record may have
changed the state from which later values are made.
"""

from __future__ import annotations

from concurrent.futures import Future
from typing import Any, NamedTuple, TypeAlias

from tailrace.errors import UnavailableError
from tailrace.processors.lasting import Lasting, Position

Place: TypeAlias = tuple[str, int]
"""A record's topic and offset."""


class Call(NamedTuple):
    place: Place
    value: Any
    """A copy, since the function may change its own."""
    future: Future[Any]


class EarlierCalls:
    def __init__(self, lasting: Lasting) -> None:
        self._since_commit: list[Call] = []
        self._cut_off: dict[Place, list[Call]] = {}
        lasting.follow(self)

    def note(self, call: Call) -> None:
        self._since_commit.append(call)

    def take(self, place: Place, value: Any) -> Call | None:
        """It may have finished, failed, or still be running."""
        calls = self._cut_off.get(place, [])
        for index, call in enumerate(calls):
            if _is_same(call.value, value) and _still_counts(call.future):
                return calls.pop(index)
        return None

    def futures(self) -> set[Future[Any]]:
        """Those that are kept for the replay, and so must not be cancelled."""
        return {call.future for calls in self._cut_off.values() for call in calls}

    def commit(self, position: Position) -> None:
        self._since_commit.clear()
        for topic, offset in list(self._cut_off):
            if offset < (position(topic) or 0):
                _cancel(self._cut_off.pop((topic, offset)))

    def roll_back(self) -> None:
        for call in self._since_commit:
            self._cut_off.setdefault(call.place, []).append(call)
        self._since_commit.clear()

    def close(self) -> None:
        self.roll_back()
        while self._cut_off:
            _cancel(self._cut_off.popitem()[1])


def _still_counts(future: Future[Any]) -> bool:
    """A service that was unavailable must be asked again."""
    return not future.done() or not (future.cancelled() or isinstance(future.exception(), UnavailableError))


def _is_same(one: Any, other: Any) -> bool:
    try:
        return type(one) is type(other) and bool(one == other)
    except Exception:  # such as arrays, whose comparison has no truth value
        return False


def _cancel(calls: list[Call]) -> None:
    for call in calls:
        call.future.cancel()
