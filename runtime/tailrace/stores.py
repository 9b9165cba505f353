"""Stores for the Processor API. Pass one in `stores=[...]`, and get at it with `context.store(name)`.

Each takes `key=` and `value=` (a serde or a type), `changelog=False` to keep it on this disk alone, and
`store="memory"` to keep it off the disk. The changelog gets a key's last write of each commit, whatever `cache=` says.
"""

from __future__ import annotations

from datetime import timedelta
from typing import TypedDict, Unpack

from tailrace.errors import TopologyError
from tailrace.serdes.choice import choose
from tailrace.state.key_value import ExpiringLayout, KeyValueLayout, LruLayout
from tailrace.state.layout import Layout
from tailrace.state.schema import StoreSpec
from tailrace.state.session import SessionLayout
from tailrace.state.versioned import VersionedLayout
from tailrace.state.window import WindowLayout
from tailrace.times import duration_ms
from tailrace.topology.arguments import Medium, in_memory, switch, whole_number
from tailrace.topology.graph import check_name

__all__ = ["key_value", "lru", "session", "versioned", "window"]


class _Options(TypedDict, total=False):
    store: Medium
    cache: bool
    changelog: bool


def key_value(
    name: str, key: object = None, value: object = None, *, ttl: timedelta | None = None, **options: Unpack[_Options]
) -> StoreSpec:
    """With `ttl`, a row is gone once the task's stream time is that far past its last update."""
    layout = KeyValueLayout() if ttl is None else ExpiringLayout(duration_ms(ttl, "ttl", least=1))
    return _spec(name, layout, key, value, **options)


def window(
    name: str,
    size: timedelta,
    retention: timedelta | None = None,
    key: object = None,
    value: object = None,
    **options: Unpack[_Options],
) -> StoreSpec:
    """`retention` counts from a window's start, and is by default its size."""
    size_ms = duration_ms(size, "size", least=1)
    retention_ms = size_ms if retention is None else duration_ms(retention, "retention", least=size_ms)
    return _spec(name, WindowLayout(size_ms, retention_ms), key, value, **options)


def session(
    name: str,
    retention: timedelta = timedelta(days=1),
    key: object = None,
    value: object = None,
    **options: Unpack[_Options],
) -> StoreSpec:
    """`retention` counts from a session's end."""
    return _spec(name, SessionLayout(duration_ms(retention, "retention")), key, value, **options)


def versioned(
    name: str, history: timedelta, key: object = None, value: object = None, **options: Unpack[_Options]
) -> StoreSpec:
    """Each key's value as of any time within `history` of the latest timestamp written."""
    return _spec(name, VersionedLayout(duration_ms(history, "history")), key, value, **options)


def lru(
    name: str, max_entries: int, key: object = None, value: object = None, **options: Unpack[_Options]
) -> StoreSpec:
    """A key-value store in memory that evicts the row used least recently once it has `max_entries`."""
    if options.setdefault("store", "memory") != "memory":
        raise TopologyError("an LRU store is always in memory")
    return _spec(name, LruLayout(whole_number(max_entries, "max_entries")), key, value, **options)


def _spec(
    name: str,
    layout: Layout,
    key: object,
    value: object,
    *,
    store: Medium = "rocksdb",
    cache: bool = True,
    changelog: bool = True,
) -> StoreSpec:
    logged, cached = switch(changelog, "changelog"), switch(cache, "cache")
    return StoreSpec(check_name(name, "store"), layout, choose(key), choose(value), in_memory(store), logged, cached)
