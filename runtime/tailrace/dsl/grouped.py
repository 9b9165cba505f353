"""Streams grouped by key, with or without windows, and the three ways to aggregate them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeAlias, TypeVar, Unpack

from tailrace.dsl.aggregation import Aggregation, Merger, Windowing
from tailrace.dsl.flow import Flow
from tailrace.dsl.options import TableOptions, WindowOptions
from tailrace.dsl.table import KTable
from tailrace.errors import TopologyError
from tailrace.records import Delete, Windowed
from tailrace.topology.arguments import function
from tailrace.windows import Windows

K = TypeVar("K")
V = TypeVar("V")
VO = TypeVar("VO")
T = TypeVar("T")

Aggregator: TypeAlias = Callable[[K, V, T], T | Delete]


class KGroupedStream(Generic[K, V]):
    """An aggregator may change its `total` in place, and returns it, or `DELETE` to remove the row.

    `group_by_key`, `windowed_by` and `cogroup` add no step, so their `name=` begins that of the step which aggregates.
    """

    def __init__(self, flow: Flow) -> None:
        self._flow = flow

    def count(self, **store: Unpack[TableOptions]) -> KTable[K, int]:
        return Aggregation.count(self._flow).table(store)

    def reduce(self, fn: Callable[[V, V], V | Delete], **store: Unpack[TableOptions]) -> KTable[K, V]:
        """`fn(total, value)`; a key's first value is its first total."""
        return Aggregation.reduce(self._flow, fn).table(store)

    def aggregate(
        self, initializer: Callable[[], T], aggregator: Aggregator[K, V, T], **store: Unpack[TableOptions]
    ) -> KTable[K, T]:
        """`aggregator(key, value, total)`. A class given as the initializer is also the serde."""
        return Aggregation.aggregate([(self._flow, aggregator)], initializer).table(store)

    def windowed_by(
        self, windows: Windows, late: str | None = None, *, name: str | None = None
    ) -> WindowedKStream[K, V]:
        """`late` is a topic for the records that come after all their windows have closed."""
        return WindowedKStream(self._flow.labelled(name), Windowing(windows, late))

    def cogroup(self, aggregator: Aggregator[K, V, T], *, name: str | None = None) -> CogroupedKStream[K, T]:
        """Begins an aggregation that several streams feed, each with its own aggregator."""
        return CogroupedKStream[K, T]([]).cogroup(self, aggregator, name=name)


class WindowedKStream(Generic[K, V]):
    """With `emit="close"` each window gives one result, once it has closed. By default it gives its updates."""

    def __init__(self, flow: Flow, windowing: Windowing) -> None:
        self._flow = flow
        self._windowing = windowing

    def count(self, **store: Unpack[WindowOptions]) -> KTable[Windowed[K], int]:
        return Aggregation.count(self._flow).windowed_table(self._windowing, store)

    def reduce(self, fn: Callable[[V, V], V | Delete], **store: Unpack[WindowOptions]) -> KTable[Windowed[K], V]:
        return Aggregation.reduce(self._flow, fn).windowed_table(self._windowing, store)

    def aggregate(
        self,
        initializer: Callable[[], T],
        aggregator: Aggregator[K, V, T],
        merger: Callable[[K, T, T], T] | None = None,
        **store: Unpack[WindowOptions],
    ) -> KTable[Windowed[K], T]:
        """Sessions need `merger(key, a, b)`, which makes one total of two."""
        aggregation = Aggregation.aggregate([(self._flow, aggregator)], initializer, merger)
        return aggregation.windowed_table(self._windowing, store)


class CogroupedKStream(Generic[K, T]):
    def __init__(self, inputs: Sequence[tuple[Flow, Callable[..., Any]]]) -> None:
        self._inputs = inputs

    def cogroup(
        self, other: KGroupedStream[K, VO], aggregator: Aggregator[K, VO, T], *, name: str | None = None
    ) -> CogroupedKStream[K, T]:
        if not isinstance(other, KGroupedStream):
            raise TopologyError(f"cogroup takes a grouped stream, not {type(other).__name__}: see group_by_key()")
        function(aggregator, "cogroup", "key", "value", "total")
        return CogroupedKStream([*self._inputs, (other._flow.labelled(name), aggregator)])

    def aggregate(self, initializer: Callable[[], T], **store: Unpack[TableOptions]) -> KTable[K, T]:
        return Aggregation.aggregate(self._inputs, initializer, kind="cogroup").table(store)

    def windowed_by(
        self, windows: Windows, late: str | None = None, *, name: str | None = None
    ) -> WindowedCogroupedKStream[K, T]:
        inputs = [(flow.labelled(name), aggregator) for flow, aggregator in self._inputs]
        return WindowedCogroupedKStream(inputs, Windowing(windows, late))


class WindowedCogroupedKStream(Generic[K, T]):
    def __init__(self, inputs: Sequence[tuple[Flow, Callable[..., Any]]], windowing: Windowing) -> None:
        self._inputs = inputs
        self._windowing = windowing

    def aggregate(
        self, initializer: Callable[[], T], merger: Merger | None = None, **store: Unpack[WindowOptions]
    ) -> KTable[Windowed[K], T]:
        aggregation = Aggregation.aggregate(self._inputs, initializer, merger, kind="cogroup")
        return aggregation.windowed_table(self._windowing, store)
