"""A total that is a record's own value of untyped JSON, as where `reduce` keeps the latest, is stored as it came."""

from __future__ import annotations

from dataclasses import replace

from tailrace.processors.aggregations.rules import Aggregating, Reducing, Seen, UpdateRule
from tailrace.processors.code import Code, Names, Original
from tailrace.processors.originals import Originals
from tailrace.processors.step import Step
from tailrace.serdes.codec import Codec


class KeptValues:
    """Follows, from a row's updates until it is stored, the bytes that its total was read from."""

    def __init__(self, originals: Originals, *, is_reducing: bool) -> None:
        self._originals = originals
        self._is_reducing = is_reducing
        """A reducer that returns its total has mostly chosen it, whereas an aggregator has mostly changed it."""
        self._by_row: dict[bytes, bytes | None] = {}

    @classmethod
    def of(cls, step: Step, values: Codec, rule: UpdateRule) -> KeptValues | None:
        originals = Originals.of(step.context.in_hand, values) if isinstance(rule, Aggregating | Reducing) else None
        return None if originals is None else cls(originals, is_reducing=isinstance(rule, Reducing))

    def watch(self, code: Code, row_key: str, former: str, record: Names) -> Seen:
        """`former` is the variable with the total that the record is about to be taken into."""
        by_row, former = code.constant("kept", self._by_row), code.assign("former", former)

        def seen(total: str) -> None:
            is_value = f"{total} is {record.value}"
            with code.block(f"if {total} is not {former}" if self._is_reducing else f"if {is_value} or {by_row}"):
                code.line(f"{by_row}[{row_key}] = {code.original_data(record)} if {is_value} else None")

        return seen

    def take(self, code: Code, row_key: str, total: str, stored: str) -> str:
        """A variable with the bytes that a total was read from, or `None`. `stored` are those of one that was kept."""
        by_row = code.constant("kept", self._by_row)
        original = code.assign("original", f"{by_row}.pop({row_key}, {stored if self._is_reducing else None})")
        with code.block(f"if {total} is None"):
            code.line(f"{original} = None")
        return original

    def round_trip(self, code: Code, total: str, original: str) -> str:
        """An expression for the bytes to store, and the total as it is read back from them."""
        return f"{code.constant('as_it_came', self._originals.round_trip_from)}({total}, {original})"

    def passed_on(self, update: Names, data: str) -> Names:
        return replace(update, original=Original(update.value, data, "True"))
