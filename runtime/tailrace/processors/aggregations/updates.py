"""How an aggregation passes on an update that it has written through.

Where `on_error` may leave something out, each update is a release: if a later step fails on it, the total keeps the
record. A folded update needs none of this, as its failure has the same records taken again without folding.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

from tailrace.processors.code import Code, Names
from tailrace.processors.failure_state import Release
from tailrace.processors.in_hand import Message
from tailrace.processors.step import Step
from tailrace.state.schema import StoreSchema

Announce: TypeAlias = Callable[[Any, Any, Any, int, bytes, bytes | None], None]
"""Takes an update as a table's `forward` does, and then the key and value of its changelog record."""


class UpdateRelease(Release):
    """It is known by its place and not by its total, which may hold a fresh id or a time that no replay repeats."""

    step: str
    cause: Release | tuple[str | None, int | None]
    """What the aggregation was given: another release, or the input at this topic and offset."""
    number: int
    """Among the step's updates from that cause."""
    store: StoreSchema
    row_key: bytes
    data: bytes | None

    @property
    def is_by_time(self) -> bool:
        return isinstance(self.cause, Release) and self.cause.is_by_time

    def identity(self) -> Hashable:
        return self.step, self.cause.identity() if isinstance(self.cause, Release) else self.cause, self.number

    def record(self) -> tuple[Any, Any]:
        return self.store.decode_changelog(self.row_key, self.data)


class Updates:
    """One aggregation's, within one task."""

    def __init__(self, step: Step, store: StoreSchema) -> None:
        self._step = step
        self._isolated = _isolating(step, store) if step.traits.updates_fail_alone else None

    def write(self, code: Code, update: Names, row_key: str, data: str) -> None:
        """Writes the code that passes an update on."""
        if self._isolated is None:
            self._step.inline_children(code, update)
        else:
            if update.original is not None:
                code.hand_on_original(update)
            code.line(f"{code.constant('announce', self._isolated)}({update}, {row_key}, {data})")

    def function(self) -> Announce:
        if self._isolated is not None:
            return self._isolated
        update = Names(old="old")
        code = Code(self._step, f"{update}, row_key, data")
        if self._step.context.in_hand.carries_originals:
            update = code.take_original(update).exposed()
        self.write(code, update, "row_key", "data")
        return code.build()


def _isolating(step: Step, store: StoreSchema) -> Announce:
    name, forward, in_hand, failures = step.name, step.forward(), step.context.in_hand, step.context.failures
    message: Message | None = None
    place: tuple[str | None, int | None] = (None, None)
    count = 0

    def announce(key: Any, new: Any, old: Any, timestamp: int, row_key: bytes, data: bytes | None) -> None:
        nonlocal message, place, count
        if (cause := failures.release) is not None:
            release = UpdateRelease(name, cause, cause.count_update(name), store, row_key, data)
        else:
            if in_hand.message is not message:
                message, count = in_hand.message, 0
                place = in_hand.topic, None if message is None else message.offset()
            count += 1
            release = UpdateRelease(name, place, count, store, row_key, data)
        failures.attempt(release, forward, (key, new, old, timestamp))

    return announce
