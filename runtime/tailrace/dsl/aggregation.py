"""How an aggregation is put together: its name, its store, the repartitions before it and its operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from tailrace.dsl.flow import Flow, table_layout
from tailrace.dsl.joining import shared_key
from tailrace.dsl.naming import StateName
from tailrace.dsl.options import StoreOptions, TableOptions, WindowOptions, check_options
from tailrace.dsl.table import KTable, aggregated
from tailrace.errors import TopologyError
from tailrace.processors.aggregations.aggregate import Aggregate, WeightedCount
from tailrace.processors.aggregations.rules import COUNT, Aggregating, Reducing, UpdateRule
from tailrace.processors.aggregations.session_windows import SessionAggregate
from tailrace.processors.aggregations.sliding_windows import SlidingAggregate
from tailrace.processors.aggregations.time_windows import TimeWindowAggregate
from tailrace.processors.aggregations.windowing import WindowAggregate
from tailrace.processors.joins.closed_windows import Closing
from tailrace.processors.operator import Operator
from tailrace.processors.sink import Sink
from tailrace.processors.stateless import PassChanges
from tailrace.serdes.base import Serde
from tailrace.serdes.builtin import Long
from tailrace.serdes.choice import choose, windowed
from tailrace.serdes.totals import serde_of_totals
from tailrace.serdes.windowed_keys import WindowedSerde
from tailrace.times import optional_ms
from tailrace.topology.arguments import function, one_of
from tailrace.topology.graph import check_name
from tailrace.windows import SessionWindows, SlidingWindows, TimeWindows, Windows

Merger: TypeAlias = Callable[[Any, Any, Any], Any]

_OPERATORS: dict[type, type[WindowAggregate[Any]]] = {
    TimeWindows: TimeWindowAggregate,
    SlidingWindows: SlidingAggregate,
    SessionWindows: SessionAggregate,
}


@dataclass(frozen=True)
class Windowing:
    windows: Windows
    late: str | None

    def __post_init__(self) -> None:
        if type(self.windows) not in _OPERATORS:
            raise TopologyError(
                f"windowed_by takes TimeWindows, SlidingWindows or SessionWindows, not {self.windows!r}"
            )
        if self.late is not None:
            check_name(self.late, "topic")


@dataclass(frozen=True)
class Aggregation:
    kind: str
    inputs: Sequence[tuple[Flow, UpdateRule]]
    """More than one for a cogroup."""
    value: Serde[Any] | None
    """The serde of the totals, unless the options state another. `None` if the initializer tells."""
    merger: Merger | None = None

    @classmethod
    def count(cls, flow: Flow) -> Aggregation:
        return cls("count", [(flow, COUNT)], Long, lambda _key, one, other: one + other)

    @classmethod
    def reduce(cls, flow: Flow, fn: Callable[[Any, Any], Any]) -> Aggregation:
        reducer = Reducing(function(fn, "reduce", "total", "value"))
        return cls("reduce", [(flow, reducer)], flow.value, lambda _key, one, other: fn(one, other))

    @classmethod
    def aggregate(
        cls,
        inputs: Sequence[tuple[Flow, Callable[..., Any]]],
        initializer: Callable[[], Any],
        merger: Merger | None = None,
        kind: str = "aggregate",
    ) -> Aggregation:
        function(initializer, "aggregate's initializer")
        if merger is not None:
            function(merger, "merger=", "key", "a", "b")
        rules = [(flow, Aggregating(initializer, function(fn, kind, "key", "value", "total"))) for flow, fn in inputs]
        return cls(kind, rules, None, merger)

    def table(self, options: TableOptions) -> KTable[Any, Any]:
        check_options(options, TableOptions)
        name, flows = self._name(self.kind, options), self._flows(options)
        value = self._totals(options)
        store = flows[0].add_store(name, table_layout(options), flows[0].key, value, options)

        def operator(number: int) -> Operator:
            rule = self.inputs[number][1]
            if rule is COUNT and flows[number].needs_repartition:
                return WeightedCount(store, f"{store}-repartition")
            return Aggregate(store, rule, expires_rows=number == 0)

        return aggregated(replace(self._connect(name, flows, operator), value=value), store)

    def windowed_table(self, windowing: Windowing, options: WindowOptions) -> KTable[Any, Any]:
        check_options(options, WindowOptions)
        windows = windowing.windows
        if isinstance(windows, SessionWindows) and self.merger is None:
            raise TopologyError("aggregating sessions needs merger=lambda key, a, b: ..., which makes one total of two")
        on_close = one_of(options.get("emit", "update"), "emit", "update", "close") == "close"
        # A retention need only cover the grace that was stated with it. It is stretched to cover the default one.
        least = windows.least_retention_ms - windows.grace_ms + windows.stated_grace_ms
        retention_ms = optional_ms(
            options.get("retention"), "retention, which covers the window and its grace,", least=least
        )
        name, flows = self._name(f"windowed-{self.kind}", options, windows.shape), self._flows(options)
        value, kind = self._totals(options), _OPERATORS[type(windows)]
        layout = kind.layout(windows, least if retention_ms is None else retention_ms, on_close=on_close)
        layout = layout.keeping_at_least(windows.least_retention_ms)
        store = flows[0].add_store(name, layout, flows[0].key, value, options)

        def operator(number: int) -> WindowAggregate[Any]:
            flow = flows[number]
            late = None if windowing.late is None else Sink(windowing.late, flow.key, flow.value)
            return kind(store, self.inputs[number][1], windows, on_close, late, self.merger, leads=number == 0)

        result = self._connect(name, flows, operator)
        closing = None
        if on_close:
            first, size_ms = operator(0), None if isinstance(windows, SessionWindows) else windows.size_ms
            closing = Closing(store, first.clock_name, first.lifetime_ms, size_ms, (retention_ms or 0) > least)
        return aggregated(replace(result, key=windowed(flows[0].key, windows), value=value), store, windows, closing)

    def _totals(self, options: StoreOptions) -> Serde[Any]:
        if self.value is not None:
            return choose(options.get("value"), self.value)
        rule = self.inputs[0][1]
        assert isinstance(rule, Aggregating)
        return serde_of_totals(rule.initializer, options.get("value"))

    def _name(self, kind: str, options: StoreOptions, detail: str = "") -> StateName:
        first, *others = (flow for flow, _ in self.inputs)
        return first.state_name(kind, options.get("name"), detail, others)

    def _flows(self, options: StoreOptions) -> list[Flow]:
        """The inputs, with the serdes that the options state for what they share with the result."""
        key = options.get("key")
        if isinstance(key, WindowedSerde) and not isinstance(self.inputs[0][0].key, WindowedSerde):
            key = key.inner
        value = options.get("value") if self.kind == "reduce" else None
        flows = [flow.with_serdes({"key": key, "value": value}) for flow, _ in self.inputs]
        return [replace(flow, key=shared_key(*flows)) for flow in flows]

    def _connect(self, name: StateName, flows: list[Flow], operator: Callable[[int], Operator]) -> Flow:
        store = name.name
        if len(flows) == 1:
            step = flows[0].label + store
            return flows[0].by_key(store).then("KSTREAM-AGGREGATE", operator(0), step, [store]).from_state(store)
        first, *others = parts = [
            flow.by_key(store if number == 0 else f"{store}-{number}").then(
                "COGROUPKSTREAM-AGGREGATE", operator(number), f"{flow.label}{store}-cogroup-agg-{number}", [store]
            )
            for number, flow in enumerate(flows)
        ]
        first.graph.copartitioned.append(tuple(part.node for part in parts))
        return first.then("COGROUPKSTREAM-MERGE", PassChanges(), store, others=others).from_state(store)
