"""A table grouped by another key, and the three ways to aggregate it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Generic, TypeVar, Unpack

from tailrace.dsl.flow import Flow
from tailrace.dsl.options import StoreOptions, check_options
from tailrace.dsl.table import KTable, aggregated
from tailrace.errors import TopologyError
from tailrace.processors.aggregations.aggregate import Aggregate
from tailrace.processors.aggregations.rules import COUNT, UNCOUNT, Aggregating, Reducing, Regrouping, UpdateRule
from tailrace.records import Delete
from tailrace.serdes.base import Serde
from tailrace.serdes.builtin import Long
from tailrace.serdes.changes import ChangeSerde
from tailrace.serdes.choice import choose
from tailrace.serdes.totals import serde_of_totals
from tailrace.state.key_value import KeyValueLayout
from tailrace.topology.arguments import function

K = TypeVar("K")
V = TypeVar("V")
T = TypeVar("T")


class KGroupedTable(Generic[K, V]):
    """When a row changes, the subtractor takes its old value out of its group, and then the adder puts the new one in.

    Either may change its `total` in place, and returns it, or `DELETE` to remove the group's row.
    """

    def __init__(self, flow: Flow) -> None:
        self._flow = flow

    def count(self, **store: Unpack[StoreOptions]) -> KTable[K, int]:
        """A group that loses its last row keeps a count of 0."""
        return _aggregate(self._flow, "count", COUNT, UNCOUNT, choose(store.get("value"), Long), store)

    def reduce(
        self,
        adder: Callable[[V, V], V | Delete],
        subtractor: Callable[[V, V], V | Delete],
        **store: Unpack[StoreOptions],
    ) -> KTable[K, V]:
        """Both take `(total, value)`; a group's first value is its first total."""
        add = Reducing(function(adder, "reduce", "total", "value"))
        subtract = Reducing(function(subtractor, "subtractor=", "total", "value"))
        flow = self._flow.with_serdes(store)
        return _aggregate(flow, "reduce", add, subtract, flow.value, store)

    def aggregate(
        self,
        initializer: Callable[[], T],
        adder: Callable[[K, V, T], T | Delete],
        subtractor: Callable[[K, V, T], T | Delete],
        **store: Unpack[StoreOptions],
    ) -> KTable[K, T]:
        """Both take `(key, value, total)`. A class given as the initializer is also the serde."""
        function(initializer, "aggregate's initializer")
        add = Aggregating(initializer, function(adder, "aggregate", "key", "value", "total"))
        subtract = Aggregating(initializer, function(subtractor, "subtractor=", "key", "value", "total"))
        totals = serde_of_totals(initializer, store.get("value"))
        return _aggregate(self._flow, "aggregate", add, subtract, totals, store)


def _aggregate(
    flow: Flow, kind: str, adder: UpdateRule, subtractor: UpdateRule, totals: Serde[Any], options: StoreOptions
) -> KTable[Any, Any]:
    others = dict(options)
    if others.pop("ttl", None) is not None:
        raise TopologyError(
            f"{kind} of a grouped table takes no ttl=: a total would expire while its rows remain, and their later "
            "changes would be subtracted from nothing. Put ttl= on the table before group_by, so that the rows expire"
        )
    check_options(others, StoreOptions)
    name = flow.state_name(f"table-{kind}", options.get("name"))
    key = choose(options.get("key"), flow.key)
    store = flow.add_store(name, KeyValueLayout(), key, totals, options)
    flow = replace(flow, key=key, value=ChangeSerde(flow.value)).through_internal(f"{store}-repartition")
    flow = flow.then("KTABLE-AGGREGATE", Aggregate(store, Regrouping(adder, subtractor)), store, [store])
    return aggregated(replace(flow, value=totals).from_state(store), store)
