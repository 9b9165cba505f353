"""A changelog of rows, each the latest value of its key."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, TypeVar, Unpack, overload

from tailrace.dsl import table_joins, table_steps
from tailrace.dsl.flow import Flow
from tailrace.dsl.joining import How, Joiner
from tailrace.dsl.options import StepOptions, StoreOptions, TableOptions, check_options
from tailrace.dsl.table_plans import TablePlan
from tailrace.errors import TopologyError
from tailrace.processors.aggregations.regroup import Regroup
from tailrace.processors.custom import ProcessorLike
from tailrace.processors.joins.closed_windows import Closing
from tailrace.processors.lookups import ByKey, ByWindow
from tailrace.processors.stateless import ToStream
from tailrace.state.schema import StoreSpec
from tailrace.topology.arguments import function
from tailrace.topology.graph import Graph
from tailrace.windows import Windows

if TYPE_CHECKING:
    from tailrace.dsl.grouped_table import KGroupedTable
    from tailrace.dsl.stream import KStream

K = TypeVar("K")
V = TypeVar("V")
KO = TypeVar("KO")
VO = TypeVar("VO")
KR = TypeVar("KR")
VR = TypeVar("VR")


class KTable(Generic[K, V]):
    """A step's result is kept in a store if it has a `name=`, which makes it queryable, or a `ttl=`.

    Functions of a row never see a delete. They may be called more than once for a row, so they must be pure.
    """

    def __init__(self, plan: TablePlan) -> None:
        self._plan = plan

    def filter(self, fn: Callable[[K, V], object], **store: Unpack[TableOptions]) -> KTable[K, V]:
        """A row that fails the test is deleted from the result."""
        return KTable(table_steps.filter_rows(self._plan, fn, store, keep=True))

    def filter_not(self, fn: Callable[[K, V], object], **store: Unpack[TableOptions]) -> KTable[K, V]:
        return KTable(table_steps.filter_rows(self._plan, fn, store, keep=False))

    def map_values(self, fn: Callable[[V], VR | None], **store: Unpack[TableOptions]) -> KTable[K, VR]:
        """A row that is mapped to `None` is deleted from the result."""
        return KTable(table_steps.map_rows(self._plan, fn, store))

    def process_values(
        self,
        factory: Callable[[], ProcessorLike],
        stores: Iterable[StoreSpec | str] = (),
        **store: Unpack[TableOptions],
    ) -> KTable[K, Any]:
        """Runs a `Processor` once on each update, deletes included. What it forwards updates the result."""
        return KTable(table_steps.process_rows(self._plan, factory, stores, store))

    def to_stream(self, **step: Unpack[StepOptions]) -> KStream[K, V]:
        """Each update as a record. A delete has the value `None`."""
        from tailrace.dsl.stream import KStream

        return KStream(self._plan.flow.step("KTABLE-TOSTREAM", ToStream(), step))

    def suppress(self, for_: timedelta, max_records: int | None = None, **store: Unpack[StoreOptions]) -> KTable[K, V]:
        """Holds a key's updates for that much stream time from the first, and then gives the last.

        Once more than `max_records` keys of a task are held, the oldest leaves early. Its store has only the updates
        that wait, so its `name=` does not make it queryable.
        """
        return KTable(table_steps.suppress(self._plan, for_, max_records, store))

    def group_by(self, fn: Callable[[K, V], tuple[KR, VR]], **step: Unpack[StepOptions]) -> KGroupedTable[KR, VR]:
        """`fn(key, value)` gives a row's group and what it brings to it. `key=` and `value=` are their serdes."""
        from tailrace.dsl.grouped_table import KGroupedTable

        flow = self._plan.flow.step("KTABLE-SELECT", Regroup(function(fn, "group_by", "key", "value")), step, "both")
        self._plan.give_old(at_any_cost=True)
        return KGroupedTable(flow)

    @overload
    def join(
        self, other: KTable[K, VO], joiner: Callable[[V, VO], VR], **store: Unpack[TableOptions]
    ) -> KTable[K, VR]: ...
    @overload
    def join(
        self,
        other: KTable[KO, VO],
        joiner: Callable[[V, VO], VR],
        on: Callable[[K, V], KO | None],
        **store: Unpack[TableOptions],
    ) -> KTable[K, VR]: ...
    def join(
        self,
        other: KTable[Any, Any],
        joiner: Joiner,
        on: Callable[[K, V], Any] | None = None,
        **store: Unpack[TableOptions],
    ) -> KTable[K, Any]:
        """A row for each row here that has a partner: the one with its key, or with the foreign key that `on` gives."""
        return self._join("join", other, joiner, on, store)

    @overload
    def left_join(
        self, other: KTable[K, VO], joiner: Callable[[V, VO | None], VR], **store: Unpack[TableOptions]
    ) -> KTable[K, VR]: ...
    @overload
    def left_join(
        self,
        other: KTable[KO, VO],
        joiner: Callable[[V, VO | None], VR],
        on: Callable[[K, V], KO | None],
        **store: Unpack[TableOptions],
    ) -> KTable[K, VR]: ...
    def left_join(
        self,
        other: KTable[Any, Any],
        joiner: Joiner,
        on: Callable[[K, V], Any] | None = None,
        **store: Unpack[TableOptions],
    ) -> KTable[K, Any]:
        """As `join`, and a row with no partner is joined with `None`."""
        return self._join("left_join", other, joiner, on, store)

    def outer_join(
        self, other: KTable[K, VO], joiner: Callable[[V | None, VO | None], VR], **store: Unpack[TableOptions]
    ) -> KTable[K, VR]:
        """A row for each key that is in either table."""
        if "on" in store:
            raise TopologyError("there is no outer join by foreign key: use join or left_join")
        return self._join("outer_join", other, joiner, None, store)

    def _join(
        self, how: How, other: object, joiner: Joiner, on: Callable[[K, V], Any] | None, options: TableOptions
    ) -> KTable[K, Any]:
        if not isinstance(other, KTable):
            raise TopologyError(
                f"a table joins only another KTable, not {type(other).__name__}. "
                "To look rows up for a stream, put the stream on the left: stream.join(table, ...)"
            )
        check_options(options, TableOptions)
        function(joiner, how, "left", "right")
        if on is None:
            return KTable(table_joins.by_primary_key(self._plan, other._plan, how, joiner, options))
        return KTable(table_joins.by_foreign_key(self._plan, other._plan, how, joiner, on, options))


class GlobalKTable(Generic[K, V]):
    """A table of which every worker has all the rows, for streams to join by any key. It is not aligned in time."""

    def __init__(self, graph: Graph, store: str) -> None:
        self._graph = graph
        self._store = store


def aggregated(flow: Flow, store: str, windows: Windows | None = None, closing: Closing | None = None) -> KTable[K, V]:
    """The table that an aggregation keeps in `store`."""
    lookup = ByKey(store) if windows is None else ByWindow(store)
    return KTable(TablePlan(flow, lambda: lookup, closings=() if closing is None else (closing,)))
