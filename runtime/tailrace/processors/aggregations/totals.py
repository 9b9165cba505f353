"""The running totals of an aggregation, keyed by bytes: what plain and time-windowed aggregations share.

Where the topology allows, a total stays decoded and is changed in place, and is encoded, logged and forwarded once
a commit. Otherwise each update is written through at once, on a fresh copy.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import islice

from tailrace.processors.aggregations.kept_values import KeptValues
from tailrace.processors.aggregations.rules import UpdateRule, unseen
from tailrace.processors.aggregations.updates import Updates
from tailrace.processors.aggregations.window_rows import WindowRows
from tailrace.processors.code import Code, Names
from tailrace.processors.step import Step
from tailrace.records import Windowed
from tailrace.state.cache import DECODED_GROWTH, Row
from tailrace.state.keys import unpack_time
from tailrace.state.layout import ChangelogRecord
from tailrace.state.logged import LOG_PIECE, LoggedStore
from tailrace.state.window import WindowLayout

_WINDOW_SUFFIX = WindowLayout.suffix_bytes


class Totals:
    """One step's totals within one task. With `window_ms`, a row's key is the record's, and then a window's suffix."""

    def __init__(
        self, step: Step, store: LoggedStore, rule: UpdateRule, *, forwards: bool, window_ms: int | None = None
    ) -> None:
        self._step, self._store, self._rule = step, store, rule
        self._forwards, self._window_ms = forwards and bool(step.children), window_ms
        self._changed: dict[bytes, Row] = {}
        self._kept = KeptValues.of(step, store.values, rule)
        # A step that folds is its store's only user.
        self._load = WindowRows(store).load if step.traits.folds and window_ms is not None else store.cache.load
        if step.traits.folds:
            self._flush_rows = self._fuse_flush()
            step.context.folded.by_step.append(self._changed)
            step.at_flush(self.settle)
            store.cache.note_large = step.context.folded.note_large
            step.at_close(self._stop_noting)
        elif self._forwards:
            self._updates = Updates(step, store.schema)

    def _stop_noting(self) -> None:
        self._store.cache.note_large = None

    def update(self, code: Code, row_key: str, record: Names) -> None:
        """Writes the code that adds a record to a row."""
        code.note_effect()
        cache = self._store.cache
        code.line(f"{code.constant('cache', cache)}.lookups += 1")
        young, load = code.constant("cached", cache.young), code.constant("load", self._load)
        write = self._write_folded if self._step.traits.folds else self._write_through
        write(code, row_key, f"{young}.get({row_key}) or {load}({row_key})", record)

    def _write_folded(self, code: Code, row_key: str, cached: str, record: Names) -> None:
        changed, row = code.constant("changed", self._changed), code.variable("row")
        # Taken out and put back, so that keys leave in the order of their last updates.
        code.line(f"{row} = {changed}[{row_key}] = {changed}.pop({row_key}, None) or {cached}")
        total = self._add(code, row_key, row, f"{row}.value", record)
        code.line(f"{row}.value, {row}.key, {row}.headers = {total}, {record.key}, in_hand.headers")

    def _write_through(self, code: Code, row_key: str, cached: str, record: Names) -> None:
        step, store = self._step, self._store
        row = code.assign("row", cached)
        total = self._add(code, row_key, row, code.own_value(store.values, row), record)
        timestamp = code.assign("timestamp", f"{row}.timestamp")
        old = code.assign("old", f"{row}.value") if self._forwards and step.traits.gives_old else "None"
        arguments = f"{row_key}, {total}, {timestamp}"
        if self._kept is not None:
            original = self._kept.take(code, row_key, total, f"{row}.data if {total} == {row}.value else None")
            with code.block(f"if {original} is not None"):
                code.line(f"{original}, {total} = {self._kept.round_trip(code, total, original)}")
            arguments += f", {original}"
        code.line(f"{row} = {code.constant('write', store.cache.write)}({arguments})")
        if self._forwards:
            new = code.assign("value", code.own_value(store.values, row) if step.traits.lends_value else f"{row}.value")
            data = code.assign("data", f"{row}.data")
            update = self._result(code, Names(record.key, new, timestamp, old), row_key, data)
            self._updates.write(code, update, row_key, data)

    def _add(self, code: Code, row_key: str, row: str, former: str, record: Names) -> str:
        """Writes the code that dates the row by its latest record and works out its next total. Gives that variable."""
        total = code.assign("total", former)
        with code.block(f"if {record.timestamp} > {row}.timestamp or {total} is None"):
            code.line(f"{row}.timestamp = {record.timestamp}")
        seen = unseen if self._kept is None else self._kept.watch(code, row_key, row, total, record)
        self._rule.write(self._step, code, record.key, record.value, total, seen)
        return total

    def _result(self, code: Code, update: Names, row_key: str, data: str) -> Names:
        """An update as later steps take it: with its window in its key, and with the bytes that are already made."""
        update = replace(update, encoded_key=(row_key, self._store.keys), encoded_value=(data, self._store.values))
        update = update if self._kept is None else self._kept.passed_on(update, data)
        if self._window_ms is None:
            return update
        start = code.assign("start", f"{code.constant('unpack', unpack_time)}({row_key}, {-_WINDOW_SUFFIX})[0]")
        window = f"{code.constant('windowed', Windowed)}({update.key}, {start}, {start} + {self._window_ms})"
        return update.with_key(code.assign("key", window))

    def settle(self) -> None:
        """Stores and forwards all that has been held back."""
        in_hand, rows = self._step.context.in_hand, iter(self._changed.items())
        at_hand = in_hand.headers
        for _ in range(0, len(self._changed), LOG_PIECE):
            changes: list[ChangelogRecord] = []
            growth = self._flush_rows(islice(rows, LOG_PIECE), changes.append)
            self._store.write_back(changes)
            self._store.cache.charge(DECODED_GROWTH * growth)
            self._step.context.folded.grown_bytes += growth
        in_hand.headers = at_hand
        self._changed.clear()

    def _fuse_flush(self) -> Callable[[Iterable[tuple[bytes, Row]], Callable[[ChangelogRecord], None]], int]:
        """The loop over the changed rows, with the steps after it. It returns how much their bytes have grown."""
        step, values = self._step, self._store.values
        code = Code(step, "changed, log")
        code.line("growth = 0")
        with code.block("for row_key, row in changed"):
            code.line("total, stored, timestamp = row.value, row.data, row.timestamp")
            data, copy = self._round_trip(code)
            code.line(f"row.data = {data}")
            code.line(f"growth += len({data} or b'') - len(stored or b'')")
            code.line(f"log((row_key, {data}, timestamp))")
            if self._forwards:
                code.line("key, in_hand.headers = row.key, row.headers")
                old = code.decode(values, "stored", "old") if step.traits.gives_old else "None"
                step.inline_children(code, self._result(code, Names("key", copy, "timestamp", old), "row_key", data))
            code.line("row.key = row.headers = None")
        code.line("return growth")
        return code.build()

    def _round_trip(self, code: Code) -> tuple[str, str]:
        """As `Code.round_trip`, for the total that the loop over the changed rows is at."""
        if self._kept is None:
            return code.round_trip(self._store.values, "total")
        original = self._kept.take(code, "row_key", "total", "stored")
        with code.block(f"if {original} is None"):
            data, copy = code.round_trip(self._store.values, "total")
        with code.block("else"):
            code.line(f"{data}, {copy} = {self._kept.round_trip(code, 'total', original)}")
        return data, copy
