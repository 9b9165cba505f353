"""How a stream's joins are put together: with a stream, a table or a global table."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import cache
from typing import Any

from tailrace.dsl.flow import Flow
from tailrace.dsl.joining import How, Joiner, shared_key
from tailrace.dsl.naming import StateName
from tailrace.dsl.options import StoreOptions
from tailrace.dsl.table_plans import TablePlan
from tailrace.errors import TopologyError
from tailrace.processors.joins.stream_table import LookupJoin, PatientLookupJoin
from tailrace.processors.joins.streams import LEFT, RIGHT, StreamJoin, StreamJoinSide, retention_ms
from tailrace.processors.lookups import ByKey
from tailrace.processors.source import Source
from tailrace.processors.stateless import Pass
from tailrace.serdes.base import Serde
from tailrace.serdes.builtin import Bytes
from tailrace.serdes.choice import UNSTATED, choose
from tailrace.state.held import GraceLayout, UnmatchedLayout
from tailrace.state.join_side import JoinSideLayout
from tailrace.state.layout import Layout
from tailrace.times import optional_ms
from tailrace.topology.arguments import function
from tailrace.topology.graph import reach
from tailrace.windows import JoinWindows

_KEPT_ALONE = {"join": frozenset[int](), "left_join": frozenset([LEFT]), "outer_join": frozenset([LEFT, RIGHT])}


def with_stream(
    left: Flow, right: Flow, how: How, joiner: Joiner, window: JoinWindows | None, options: StoreOptions
) -> Flow:
    if not isinstance(window, JoinWindows):
        raise TopologyError(f"a join of two streams needs window=JoinWindows(...), not {window!r}")
    key, kept_alone = _key(left, right, options), _KEPT_ALONE[how]
    name = left.state_name("join", options.get("name"), others=[right])

    def add_store(suffix: str, layout: Layout, value: Serde[Any]) -> str:
        store = StateName(f"{name.name}-{suffix}-store", name.numbered)
        return left.add_store(store, layout, key, value, options, queryable=False)

    # Java's names, in which a side is "outer" if the other one's records may do without it.
    roles = {
        LEFT: "outer-this-join" if RIGHT in kept_alone else "this-join",
        RIGHT: "outer-other-join" if LEFT in kept_alone else "other-join",
    }
    flows = {
        LEFT: replace(left, key=key).by_key(f"{name.name}-left"),
        RIGHT: replace(right, key=key).by_key(f"{name.name}-right"),
    }
    layout = JoinSideLayout(window.before_ms + window.after_ms + window.stated_grace_ms)
    layout = layout.keeping_at_least(retention_ms(window, window.grace_ms))
    stores = {side: add_store(role, layout, flows[side].value) for side, role in roles.items()}
    unmatched = None
    if kept_alone:
        unmatched = add_store(f"{how.removesuffix('_join')}-shared-join", UnmatchedLayout(), Bytes)
    join = StreamJoin(joiner, window, stores, kept_alone, unmatched)

    def add_side(side: int) -> Flow:
        flow, source = flows[side], flows[side].node.operator
        operator = StreamJoinSide(join, side, as_read=isinstance(source, Source) and source.value is flow.value)
        used = [*stores.values(), *([] if unmatched is None else [unmatched])]
        return flow.then("KSTREAM-JOIN", operator, f"{name.name}-{roles[side]}", used)

    first, second = add_side(LEFT), add_side(RIGHT)
    left.graph.copartitioned.append((first.node, second.node))
    merged = first.then("KSTREAM-MERGE", Pass(), name.name, others=[second])
    return merged.with_serdes(options, "value").from_state(name.name)


def with_table(
    stream: Flow, table: TablePlan, how: How, joiner: Joiner, grace: timedelta | None, options: StoreOptions
) -> Flow:
    grace_ms = optional_ms(grace, "grace")
    if grace_ms is not None and table.history_ms is None:
        raise TopologyError("grace= needs a versioned table: pass versioned= to builder.table, with a longer history")
    if grace_ms is not None and table.history_ms is not None and grace_ms >= table.history_ms:
        raise TopologyError(f"grace must be shorter than the table's history, which is {table.history_ms} ms")
    if table.forgets_closed_windows():
        raise TopologyError(
            'a table with emit="close" keeps its windows only while they are open, so a stream would find them half '
            "done or gone. Join the two tables before .to_stream(), or give this one a longer retention="
        )
    stream = replace(stream, key=_key(stream, table.flow, options))
    name = cache(lambda: stream.state_name("join", options.get("name"), others=[table.flow]))
    lookup, is_left = table.lookup(), how == "left_join"
    flow = stream.by_key(name().name) if stream.needs_repartition else stream
    if grace_ms is None:
        flow = flow.then("KSTREAM-JOIN", LookupJoin(lookup, joiner, is_left), options.get("name"), lookup.stores)
    else:
        buffer = name()._replace(name=f"{name().name}-Buffer")
        store = flow.add_store(buffer, GraceLayout(), flow.key, flow.value, options, queryable=False)
        operator = PatientLookupJoin(lookup, joiner, store, grace_ms, is_left)
        flow = flow.then("KSTREAM-JOIN", operator, name().name, [store, *lookup.stores])
    flow.graph.copartitioned.append((flow.node, table.flow.node))
    _table_goes_first(table.flow, flow)
    return replace(flow, lineage=flow.lineage | table.flow.lineage).with_serdes(options, "value")


def with_global_table(
    stream: Flow, store: str, how: How, joiner: Joiner, on: Callable[[Any, Any], Any] | None, options: StoreOptions
) -> Flow:
    if on is not None:
        function(on, "on=", "key", "value")
    operator = LookupJoin(ByKey(store), joiner, how == "left_join", on)
    return stream.then("KSTREAM-GLOBALJOIN", operator, options.get("name"), [store]).with_serdes(options, "value")


def _key(left: Flow, right: Flow, options: StoreOptions) -> Serde[Any]:
    key = shared_key(left, right)
    return choose(options.get("key")) if key is UNSTATED and left.rekeyed and right.rekeyed else key


def _table_goes_first(table: Flow, stream: Flow) -> None:
    """Among records with one timestamp, also for a table that was made of a stream."""
    of_stream = reach([stream.node], lambda node: node.parents)
    for node in reach([table.node], lambda node: node.parents):
        if isinstance(node.operator, Source) and node not in of_stream:
            node.revise(replace(node.operator, feeds_table=True))
