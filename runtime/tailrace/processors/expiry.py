"""`ttl=`: a row is deleted once stream time is that far past its last update, and its table says so."""

from __future__ import annotations

from tailrace.processors.holding import hold_until_stream_time
from tailrace.processors.step import Step
from tailrace.state.key_value import ExpiringLayout
from tailrace.state.logged import LoggedStore


def expire_rows(step: Step, store: LoggedStore, *, announce: bool = True) -> None:
    """Does nothing unless the store has a time to live. With `announce`, each expiry is forwarded as a delete."""
    layout = store.schema.layout
    if not isinstance(layout, ExpiringLayout):
        return
    clocks = step.context.clocks
    index, ttl = store.indexes[0], layout.ttl_ms
    release = step.releaser("expiry") if announce and step.children else None

    def sweep() -> None:
        for updated, key in index.take(clocks.stream_time - ttl):
            if job.stops():
                return
            old = None if release is None else store.decode_value(store.get(key))
            store.put(key, None, updated + ttl)
            if release is not None:
                release(store.schema.keys.decode(key), None, old, updated + ttl, updated + ttl)

    def before() -> None:
        if index.next_due <= clocks.stream_time - ttl:
            job.run_ahead_of_record()

    def after() -> None:
        """A record can be so late that its own row has already expired."""
        if index.next_due <= clocks.stream_time - ttl:
            job.run()

    job = step.job(f"{store.schema.name} expiry", sweep)
    step.before_record(store.schema.name, before)
    step.after_record(store.schema.name, after)
    if release is not None:
        hold_until_stream_time(step, lambda: index.earliest() + ttl)
