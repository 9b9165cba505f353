"""How the joins of two tables are put together: by primary key, and by foreign key."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tailrace.dsl.joining import How, Joiner, check_reachable, shared_key
from tailrace.dsl.options import TableOptions
from tailrace.dsl.table_plans import DerivedPlan, TablePlan, from_stream, stored, wants_store
from tailrace.errors import TopologyError
from tailrace.processors.joins.closed_windows import LEFT, RIGHT, ClosedWindowJoin, ClosedWindowSide
from tailrace.processors.joins.foreign_key import (
    ForeignKeyJoin,
    Notify,
    Register,
    Resolve,
    Side,
    Subscribe,
    answer_partition,
)
from tailrace.processors.joins.tables import TableJoin, TableJoinSide
from tailrace.processors.sink import Sink
from tailrace.processors.stateless import Pass, PassChanges
from tailrace.serdes.base import Serde
from tailrace.serdes.builtin import Bytes
from tailrace.serdes.subscriptions import AnswerSerde, SubscriptionSerde
from tailrace.state.held import UnmatchedLayout
from tailrace.state.subscriptions import SubscriptionLayout
from tailrace.topology.arguments import function

_KEEP_CLOSED = "keep its closed windows with .to_stream().to_table(ttl=...)"


def by_primary_key(left: TablePlan, right: TablePlan, how: How, joiner: Joiner, options: TableOptions) -> TablePlan:
    key = shared_key(left.flow, right.flow)
    join = TableJoin(left.lookup(), right.lookup(), joiner, keeps_left=how != "join", keeps_right=how == "outer_join")
    if left.closings and right.closings:
        return _of_closed_windows(left, right, join, key, options)
    if left.reads_open_windows() or right.reads_open_windows():
        raise TopologyError(
            'only one of these tables has emit="close", so updates of the other would meet its windows half done. '
            f"Give both the same emit=, or {_KEEP_CLOSED}"
        )
    # To tell a delete of a row with no partner from a delete of nothing.
    for plan, kept in ((left, join.keeps_left), (right, join.keeps_right)):
        if kept:
            plan.give_old(at_any_cost=True)
    this = left.flow.then("KTABLE-JOINTHIS", TableJoinSide(join, is_left=True), stores=join.right.stores)
    other = right.flow.then("KTABLE-JOINOTHER", TableJoinSide(join, is_left=False), stores=join.left.stores)
    this.graph.copartitioned.append((this.node, other.node))
    flow = replace(this.then("KTABLE-MERGE", PassChanges(), others=[other]), key=key).with_serdes(options, "value")
    if wants_store(options):
        return stored(flow, left.flow.state_name("join", options.get("name"), others=[right.flow]), options)
    return DerivedPlan(flow, lambda: join, parents=[left, right], nodes=[this.node, other.node])


def _of_closed_windows(
    left: TablePlan, right: TablePlan, rows: TableJoin, key: Serde[Any], options: TableOptions
) -> TablePlan:
    closings = left.closings + right.closings
    if len({closing.size_ms for closing in closings}) > 1:
        raise TopologyError("these two tables have windows of different sizes or kinds, so no window is in both")
    if any(closing.is_suppressed for closing in closings):
        raise TopologyError('emit="close" already gives each window once: remove suppress, or put it after the join')
    name = left.flow.state_name("join", options.get("name"), others=[right.flow]) if wants_store(options) else None
    prefix = name or left.flow.state_name("window-join", None, others=[right.flow])
    store_name = prefix._replace(name=f"{prefix.name}-waiting")
    store = left.flow.add_store(store_name, UnmatchedLayout(), key, Bytes, options, queryable=False)
    join = ClosedWindowJoin(rows, closings, {LEFT: left.flow.value, RIGHT: right.flow.value}, store)
    this = left.flow.then("KTABLE-JOINTHIS", ClosedWindowSide(join, LEFT), stores=[store])
    other = right.flow.then("KTABLE-JOINOTHER", ClosedWindowSide(join, RIGHT), stores=[store])
    this.graph.copartitioned.append((this.node, other.node))
    flow = replace(this.then("KTABLE-MERGE", PassChanges(), others=[other]), key=key).with_serdes(options, "value")
    # Each window is given once, so there are no old values to work out.
    plan = TablePlan(flow, lambda: rows) if name is None else stored(flow, name, options)
    return replace(plan, closings=closings)


def by_foreign_key(
    left: TablePlan, right: TablePlan, how: How, joiner: Joiner, on: Callable[[Any, Any], Any], options: TableOptions
) -> TablePlan:
    function(on, "on=", "key", "value")
    if left.forgets_closed_windows() or right.reads_open_windows():
        raise TopologyError(
            'a table with emit="close" keeps its windows while they are open, but a foreign-key join needs them once '
            f"they have closed. Join its .to_stream().select_key(...) with the other table, or {_KEEP_CLOSED}"
        )
    check_reachable(right.flow)
    name = left.flow.state_name("foreign-key-join", options.get("name"), others=[right.flow])
    prefix, graph = f"{name.name}-subscription", left.flow.graph
    for plan in (left, right):
        plan.give_old(at_any_cost=True)
    asking = Side(left.lookup(), left.flow.key, left.flow.value, f"{prefix}-registration-topic")
    answering = Side(right.lookup(), right.flow.key, right.flow.value, f"{prefix}-response-topic")
    store_name = name._replace(name=f"{prefix}-store")
    store = left.flow.add_store(store_name, SubscriptionLayout(), answering.key, Bytes, options, queryable=False)
    join = ForeignKeyJoin(asking, answering, on, joiner, how == "left_join", store)

    flow = left.flow.then("KTABLE-FK-JOIN", Subscribe(join), f"{prefix}-send", asking.table.stores)
    flow = replace(flow, key=answering.key, value=SubscriptionSerde())
    subscriptions = Sink(asking.topic, flow.key, flow.value, internal=True)
    flow = flow.through_internal(asking.topic, keeps_null_keys=True)
    registered = flow.then("KTABLE-FK-JOIN", Register(join), f"{prefix}-receive", [store, *answering.table.stores])
    notified = right.flow.then("KTABLE-FK-JOIN", Notify(join), f"{prefix}-notify", [store])
    graph.copartitioned.append((registered.node, notified.node))

    flow = registered.then("KTABLE-FK-JOIN", Pass(), f"{prefix}-answers", others=[notified])
    flow = replace(flow, key=Bytes, value=AnswerSerde()).through_internal(answering.topic, None, answer_partition)
    flow = flow.then("KTABLE-FK-JOIN", Resolve(join, subscriptions), f"{prefix}-resolve", asking.table.stores)
    graph.copartitioned.append((flow.node, left.flow.node))
    flow = replace(flow, key=asking.key, placed_by=left.flow.placed_by)
    return from_stream(flow.with_serdes(options, "value"), "KTABLE-FK-JOIN", name, options)
