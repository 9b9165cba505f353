"""`suppress`: a key's updates are held for a while from the first of them, and then leave as one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from tailrace.processors.context import Forward
from tailrace.processors.holding import as_held, hold_until
from tailrace.processors.lookups import Lookup, Read
from tailrace.processors.operator import Operator
from tailrace.processors.originals import Originals, encoder
from tailrace.processors.step import Step
from tailrace.state.cache import Row
from tailrace.state.held import Held
from tailrace.state.keys import TIME_BYTES
from tailrace.state.layout import Layout
from tailrace.state.logged import LoggedStore
from tailrace.times import NEVER, UNKNOWN


@dataclass
class Suppress(Operator):
    store: str
    wait_ms: int
    max_records: int | None

    takes_changes = gives_changes = only_reads = passes_original = releases = True

    @property
    def holds_ms(self) -> int:
        return self.wait_ms

    def needs_time(self, stores: Sequence[Layout]) -> bool:
        return True

    def bind(self, step: Step) -> Forward:
        store, release = step.store(self.store), step.releaser("suppressed")
        clock, index, values = step.clock(f"{self.store} time"), store.indexes[0], store.schema.values
        limit, clocks, pieces = self.max_records, step.context.clocks, step.context.pieces
        originals = Originals.of(step.context.in_hand, values)
        encode = encoder(originals, store.encode_value)
        waiting = 0 if limit is None else sum(1 for _ in index.between(0, NEVER))

        def let_go(row_key: bytes) -> None:
            nonlocal waiting
            held = _held(store, row_key)
            assert held is not None
            store.put(row_key, None, clock.time)
            waiting -= 1
            key = store.schema.keys.decode(row_key)
            new, old = values.decode(held.new), values.decode(held.prior)
            if originals is not None:
                originals.offer(new, held.new)
            release(key, new, old, held.timestamp, held.since + self.wait_ms, held.headers or None)

        def release_due() -> None:
            for _, row_key in index.take(clock.time - self.wait_ms):
                if job.stops():
                    return
                let_go(row_key)
            if limit is not None and waiting > limit:
                for _, row_key in islice(index.take(NEVER), waiting - limit):
                    if job.stops():
                        return
                    let_go(row_key)

        def must_follow_the_rest(row_key: bytes, timestamp: int) -> bool:
            """Whether an update would change a result that is owed, or its place among them."""
            earlier = _held(store, row_key)
            since = timestamp if earlier is None else earlier.since
            return limit is not None or min(since, clock.time) <= clock.time - self.wait_ms

        def hold(key: Any, new: Any, old: Any, timestamp: int) -> None:
            nonlocal waiting
            row_key, old_data = store.encode_key(key), values.encode(old)
            if pieces.cut and job.is_cut and must_follow_the_rest(row_key, timestamp):
                pieces.finish()
            clock.time = max(clock.time, clocks.allowed(timestamp))
            earlier = _held(store, row_key)
            now = min(timestamp, max(clock.time, 0))  # or an update that is dated ahead would hold its key until then
            prior, since = (old_data, now) if earlier is None else (earlier.prior, earlier.since)
            held = as_held(step.context, timestamp, encode(new))._replace(prior=prior, old=old_data, since=since)
            store.put(row_key, held.to_bytes(), timestamp)
            waiting += earlier is None
            if index.next_due <= clock.time - self.wait_ms or (limit is not None and waiting > limit):
                job.run()

        job = step.job(self.store, release_due)
        hold_until(step, clock, lambda: index.earliest() + self.wait_ms, job.run)
        return hold


@dataclass(frozen=True)
class Suppressed(Lookup):
    """A suppressed table as it was last let through."""

    parent: Lookup
    store: str

    @property
    def stores(self) -> tuple[str, ...]:
        return (*self.parent.stores, self.store)

    def bind(self, step: Step) -> Read:
        parent, store = self.parent.bind(step), step.store(self.store)

        def read(key: Any, as_of: int) -> Row:
            held = _held(store, store.encode_key(key))
            if held is None:
                return parent(key, as_of)
            return Row(store.schema.values.decode(held.prior), UNKNOWN, held.prior)

        return read


def _held(store: LoggedStore, key: bytes) -> Held | None:
    row = store.get(key)
    return None if row is None else Held.from_bytes(row[TIME_BYTES:])
