"""How the steps that take one table are put together."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import timedelta
from typing import Any

from tailrace.dsl import stream_steps
from tailrace.dsl.flow import Flow
from tailrace.dsl.options import StoreOptions, TableOptions, VersionedOptions, check_options
from tailrace.dsl.table_plans import DerivedPlan, TablePlan, from_stream, stored, wants_store
from tailrace.errors import TopologyError
from tailrace.processors.custom import ProcessorLike
from tailrace.processors.lookups import Filtered, Mapped
from tailrace.processors.stateless import ToStream
from tailrace.processors.suppress import Suppress, Suppressed
from tailrace.processors.tables import FilterRows, MapRows
from tailrace.state.held import SuppressionLayout
from tailrace.state.schema import StoreSpec
from tailrace.times import duration_ms, optional_ms
from tailrace.topology.arguments import function, whole_number


def to_table(flow: Flow, options: VersionedOptions, kind: str = "KSTREAM-TOTABLE") -> TablePlan:
    history_ms = optional_ms(options.get("versioned"), "versioned")
    flow = flow.with_serdes(options)
    name = flow.state_name("table", options.get("name"))
    return from_stream(flow.by_key(name.name), kind, name, options, history_ms)


def filter_rows(parent: TablePlan, fn: Callable[[Any, Any], object], options: TableOptions, *, keep: bool) -> TablePlan:
    check_options(options, TableOptions)
    function(fn, "filter" if keep else "filter_not", "key", "value")
    versioned = parent.history_ms is not None
    flow = parent.flow.then("KTABLE-FILTER", FilterRows(fn, keep=keep, versioned=versioned)).with_serdes(options)
    plan: TablePlan
    if wants_store(options):
        name = flow.state_name("filter", options.get("name"))
        plan = stored(flow, name, options, omits_needless_deletes=not versioned)
    else:
        plan = DerivedPlan(flow, lambda: Filtered(parent.lookup(), fn, keep), parent.history_ms, [parent], [flow.node])
    if parent.give_old(at_any_cost=False):
        plan.give_old(at_any_cost=False)
    return replace(plan, closings=parent.closings)


def map_rows(parent: TablePlan, fn: Callable[[Any], Any], options: TableOptions) -> TablePlan:
    check_options(options, TableOptions)
    operator = MapRows(function(fn, "map_values", "value"))
    flow = parent.flow.then("KTABLE-MAPVALUES", operator).with_serdes(options, "value")
    plan: TablePlan
    if wants_store(options):
        plan = stored(flow, flow.state_name("map-values", options.get("name")), options)
    else:
        plan = DerivedPlan(flow, lambda: Mapped(parent.lookup(), fn), parent.history_ms, [parent], [flow.node])
    return replace(plan, closings=parent.closings)


def process_rows(
    parent: TablePlan, factory: Callable[[], ProcessorLike], stores: Iterable[StoreSpec | str], options: TableOptions
) -> TablePlan:
    """A processor may have state, so it is never run again for a look-up or an old value: its results are stored."""
    check_options(options, TableOptions)
    name = parent.flow.state_name("process-values", options.get("name"))
    updates = parent.flow.then("KTABLE-TOSTREAM", ToStream())
    flow = stream_steps.process(updates, factory, stores, False, {"name": f"{name.name}-processor"}, fixed_key=True)
    return from_stream(flow.with_serdes(options), "KTABLE-SOURCE", name, options)


def suppress(parent: TablePlan, wait: timedelta, max_records: int | None, options: StoreOptions) -> TablePlan:
    check_options(options, StoreOptions)
    wait_ms = duration_ms(wait, "for_")
    if max_records is not None:
        whole_number(max_records, "max_records")
    if parent.history_ms is not None:
        raise TopologyError("a versioned table cannot be suppressed, since that would lose versions")
    flow = parent.flow.with_serdes(options)
    name = flow.state_name("suppress", options.get("name"))
    store_name = name._replace(name=f"{name.name}-store")
    store = flow.add_store(store_name, SuppressionLayout(), flow.key, flow.value, options, queryable=False)
    parent.give_old(at_any_cost=True)
    flow = flow.then("KTABLE-SUPPRESS", Suppress(store, wait_ms, max_records), name.name, [store])
    closings = tuple(closing._replace(is_suppressed=True) for closing in parent.closings)
    return TablePlan(flow.from_state(name.name), lambda: Suppressed(parent.lookup(), store), closings=closings)
