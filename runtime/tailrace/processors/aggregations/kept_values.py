"""A total that is a record's own value of untyped JSON, as where `reduce` keeps the latest, is stored as it came.

A reducer that returns a total has mostly chosen it, so that total keeps its bytes too. An aggregator has mostly changed
it, and is not watched. Once an update has changed a total in place, its bytes are gone even if a later one changes it
back, since a commit between the two would have stored it anew.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from tailrace.processors.aggregations.rules import Aggregating, Reducing, Seen, Update, UpdateRule
from tailrace.processors.code import Code, Names, Original
from tailrace.processors.originals import Originals
from tailrace.processors.read_only import only_reads
from tailrace.processors.step import Step
from tailrace.serdes.codec import Codec


def _originals_of(step: Step, values: Codec, rule: UpdateRule) -> Originals | None:
    return Originals.of(step.context.in_hand, values) if isinstance(rule, Aggregating | Reducing) else None


def _may_change_and_keep(step: Step, rule: UpdateRule) -> bool:
    """Whether a total may be changed in place more than once before it is stored, and yet keep its bytes."""
    return step.traits.folds and isinstance(rule, Reducing) and not only_reads(rule.reducer)


class KeptValues:
    """Follows, from a row's updates until it is stored, the bytes that its total was read from."""

    def __init__(self, step: Step, rule: UpdateRule, originals: Originals) -> None:
        self._originals = originals
        self._is_reducing, self._must_check = isinstance(rule, Reducing), _may_change_and_keep(step, rule)
        self._by_row: dict[bytes, bytes | None] = {}

    @classmethod
    def of(cls, step: Step, values: Codec, rule: UpdateRule) -> KeptValues | None:
        originals = _originals_of(step, values, rule)
        return None if originals is None else cls(step, rule, originals)

    def watch(self, code: Code, row_key: str, row: str, former: str, record: Names) -> Seen:
        """`former` is the variable with the total that the record is about to be taken into."""
        by_row, former = code.constant("kept", self._by_row), code.assign("former", former)
        if self._must_check:
            original = code.assign("original", f"{by_row}.get({row_key}, {row}.data)")
            with code.block(f"if {original} is not None"):
                check = code.constant("if_unchanged", self._originals.if_unchanged)
                code.line(f"{by_row}[{row_key}] = {check}({former}, {original})")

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


class ChosenValues:
    """The same for sessions and sliding windows, which make each total from others and so note its bytes themselves."""

    def __init__(self, step: Step, rule: UpdateRule, originals: Originals) -> None:
        self.originals = originals
        self._is_reducing, self._must_check = isinstance(rule, Reducing), _may_change_and_keep(step, rule)
        self.returned: Any = None
        """By the last update, before it was copied."""
        self.update: Update = rule.function(step, self._note_returned)

    def _note_returned(self, code: Code, total: str) -> None:
        code.line(f"{code.constant('chosen', self)}.returned = {total}")

    @classmethod
    def of(cls, step: Step, values: Codec, rule: UpdateRule) -> ChosenValues | None:
        originals = _originals_of(step, values, rule)
        return None if originals is None else cls(step, rule, originals)

    def original(
        self, total: Any, value: Any, read_from: bytes | None, formers: Iterable[tuple[Any, bytes | None]]
    ) -> bytes | None:
        """For the total that `update` has just made of a value and of former totals, each with its bytes."""
        original = None
        if self.returned is value:
            original = read_from
        elif self._is_reducing:
            original = next((data for former, data in formers if former is self.returned), None)
        return self.originals.if_unchanged(total, original) if self._must_check else original
