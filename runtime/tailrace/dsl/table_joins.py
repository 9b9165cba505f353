"""How the joins of two tables are put together: by primary key, and by foreign key."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tailrace.dsl.joining import How, Joiner, shared_key
from tailrace.dsl.options import TableOptions
from tailrace.dsl.table_plans import DerivedPlan, TablePlan, from_stream, stored, wants_store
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
from tailrace.serdes.builtin import Bytes
from tailrace.serdes.subscriptions import AnswerSerde, SubscriptionSerde
from tailrace.state.subscriptions import SubscriptionLayout
from tailrace.topology.arguments import function


def by_primary_key(left: TablePlan, right: TablePlan, how: How, joiner: Joiner, options: TableOptions) -> TablePlan:
    key = shared_key(left.flow, right.flow)
    join = TableJoin(left.lookup(), right.lookup(), joiner, keeps_left=how != "join", keeps_right=how == "outer_join")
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


def by_foreign_key(
    left: TablePlan, right: TablePlan, how: How, joiner: Joiner, on: Callable[[Any, Any], Any], options: TableOptions
) -> TablePlan:
    function(on, "on=", "key", "value")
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
    return from_stream(replace(flow, key=asking.key).with_serdes(options, "value"), "KTABLE-FK-JOIN", name, options)
