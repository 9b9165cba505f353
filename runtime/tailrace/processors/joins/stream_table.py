"""Joins of a stream with a table or a global table. Only the stream's records give results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from tailrace.processors.code import Code, Names, Next, Original
from tailrace.processors.context import Forward
from tailrace.processors.holding import as_held, hold_until
from tailrace.processors.lookups import NO_ROW, Lookup
from tailrace.processors.operator import InlineOperator, Operator
from tailrace.processors.originals import Originals, encoder
from tailrace.processors.step import Step
from tailrace.state.held import GraceLayout, Held
from tailrace.state.keys import TIME_BYTES
from tailrace.state.layout import Layout
from tailrace.state.versioned import VersionedLayout
from tailrace.times import FAR_AHEAD_MS


@dataclass
class LookupJoin(InlineOperator):
    table: Lookup
    joiner: Callable[[Any, Any], Any]
    joins_null_keys: bool
    """True for a left join, which also keeps every other record that has no row."""
    on: Callable[[Any, Any], Any] | None = None
    """Gives the key to look up, if it is not the record's own."""

    stateless = False
    makes_value = passes_key = True

    def needs_time(self, stores: Sequence[Layout]) -> bool:
        return any(isinstance(layout, VersionedLayout) for layout in stores)

    def inline(self, step: Step, code: Code, record: Names, forward: Next) -> None:
        drop = code.constant("drop", step.drop)
        with code.block(f"if {record.value} is None"):
            code.line(f"{drop}('null_value')")
        with code.block("else"):
            wanted, row = record, code.variable("row")
            if self.on is not None:
                on = code.constant("on", self.on)
                wanted = record.with_key(code.assign("key", f"{on}({record.key}, {record.value})"))
            with code.block(f"if {wanted.key} is None"):
                code.line(f"{row} = None")
                if not self.joins_null_keys:
                    code.line(f"{drop}('null_key')")
            with code.block("else"):
                value, data = self.table.inline(step, code, wanted)
                code.line(f"{row} = {value}")
                if (check := step.application.key_check(step.name)) is not None:
                    with code.block(f"if {row} is None"):
                        check.write(code, wanted)
            with nullcontext() if self.joins_null_keys else code.block(f"if {row} is not None"):
                forward(self._joined(step, code, record, row, data))
            if not self.joins_null_keys:
                with code.block(f"elif {wanted.key} is not None"):
                    code.line(f"{code.constant('drops', step.drops)}.unmatched += 1")

    def _joined(self, step: Step, code: Code, record: Names, row: str, data: str) -> Names:
        joined = code.assign("value", f"{code.constant('joiner', self.joiner)}({record.value}, {row})")
        if (offer := self.table.offerer(step)) is None:
            return record.with_value(joined)
        original = code.assign("original", code.original_data(record.with_value(joined)))
        with code.block(f"if {joined} is {row} and {row} is not None"):
            code.line(f"{code.constant('offer', offer)}({row}, {data})")
            code.line(f"{original} = in_hand.original[1]")
        return replace(record.with_value(joined), original=Original(joined, original, "True"))


@dataclass
class PatientLookupJoin(Operator):
    """Holds each record until the stream is `grace_ms` past it, so that the table's late versions are in by then."""

    table: Lookup
    joiner: Callable[[Any, Any], Any]
    store: str
    grace_ms: int
    joins_null_keys: bool

    makes_value = passes_original = releases = True

    @property
    def holds_ms(self) -> int:
        return self.grace_ms

    def needs_time(self, stores: Sequence[Layout]) -> bool:
        return True

    def bind(self, step: Step) -> Forward:
        store, grace = step.store(self.store), self.grace_ms
        clock, sequence = step.clock(f"{self.store} time"), step.clock(f"{self.store} sequence")
        read, joiner, forward = self.table.bind_for_stream(step), self.joiner, step.forward()
        index, keeps_unmatched, clocks = store.indexes[0], self.joins_null_keys, step.context.clocks
        originals = Originals.of(step.context.in_hand, store.schema.values)
        encode, offer = encoder(originals, store.encode_value), self.table.offerer(step)

        def join(key: Any, value: Any, timestamp: int) -> None:
            row = NO_ROW if key is None else read(key, timestamp)
            if row.value is not None or keeps_unmatched:
                if (joined := joiner(value, row.value)) is row.value and offer is not None:
                    offer(joined, row.data)
                forward(key, joined, timestamp)
            else:
                step.drops.unmatched += 1

        step.reenters("held", store, store.schema.values, join)

        def hold(key: Any, value: Any, timestamp: int) -> None:
            encoded = store.encode_key(key)
            while True:  # more than once only if the count was lost, as when the store was a Java app's
                sequence.time = max(sequence.time, 0) + 1
                if store.get(row_key := GraceLayout.key(timestamp, encoded, sequence.time)) is None:
                    break
            store.put(row_key, as_held(step.context, timestamp, encode(value)).to_bytes(), timestamp)

        def release() -> None:
            for timestamp, row_key in index.take(clock.time - grace):
                if job.stops():
                    return
                row = store.get(row_key)
                assert row is not None
                held = Held.from_bytes(row[TIME_BYTES:])
                store.put(row_key, None, clock.time)
                key = store.schema.keys.decode(GraceLayout.user_key(row_key))
                value, headers = store.schema.values.decode(held.new), held.headers or None
                due = timestamp + grace
                if originals is not None:
                    originals.offer(value, held.new)
                step.attempt(
                    "held", key, value, timestamp, join, key, value, timestamp, due=due, headers=headers, twin=row_key
                )

        def take(key: Any, value: Any, timestamp: int) -> None:
            # Only a record that is sure to wait may come before those that are owed.
            if pieces.cut and job.is_cut and (key is None or not clock.time - grace < timestamp <= clocks.limit):
                pieces.finish()
            if value is None or (key is None and not keeps_unmatched):
                step.drop("null_value" if value is None else "null_key")
            elif (
                key is None or not clock.time - grace <= timestamp <= clocks.limit + FAR_AHEAD_MS
            ):  # late, or far ahead
                join(key, value, timestamp)
            else:
                clock.time = max(clock.time, clocks.allowed(timestamp))
                hold(key, value, timestamp)
                if index.next_due <= clock.time - grace:
                    job.run()

        job, pieces = step.job(self.store, release), step.context.pieces
        hold_until(step, clock, lambda: index.earliest() + grace, job.run)
        return take
