"""What is known of a table while a topology is built, and what later steps may ask of it.

A table gets a store, and works out its old values, only once something needs that. A later step that does so revises
the nodes before it. Which tables end up with stores and old values is as in Java, because a filter's deletes show it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from tailrace.dsl.flow import Flow, table_layout
from tailrace.dsl.naming import StateName
from tailrace.dsl.options import TableOptions
from tailrace.errors import TopologyError
from tailrace.processors.joins.closed_windows import Closing
from tailrace.processors.lookups import ByKey, ByVersion, Lookup
from tailrace.processors.tables import AsChanges, Materialize
from tailrace.state.versioned import VersionedLayout
from tailrace.topology.arguments import in_memory
from tailrace.topology.graph import Node


@dataclass
class TablePlan:
    """By itself, a table whose step always has a store and always gives old values, as an aggregation does."""

    flow: Flow
    lookup: Callable[[], Lookup]
    """How a join reads it. Calling this adds whichever stores that takes."""
    history_ms: int | None = None
    """How much history it has, if it is versioned."""
    closings: tuple[Closing, ...] = field(default=(), kw_only=True)
    """If its rows are closed windows, each given once: the aggregations that close them."""

    def reads_open_windows(self) -> bool:
        """Whether a look-up would find windows that it has yet to give, in the store of their aggregation."""
        return any(closing.store in self.lookup().stores for closing in self.closings)

    def forgets_closed_windows(self) -> bool:
        """Whether a look-up would find a window only until it is given."""
        return self.reads_open_windows() and not all(closing.is_retained for closing in self.closings)

    def give_old(self, *, at_any_cost: bool) -> bool:
        """Asks for old values, and says whether they will come. Only `at_any_cost` is a store added for them."""
        return True


@dataclass
class DerivedPlan(TablePlan):
    """A table whose old values are worked out from those of its parents."""

    parents: Sequence[TablePlan] = ()
    nodes: Sequence[Node] = ()

    def give_old(self, *, at_any_cost: bool) -> bool:
        if all(getattr(node.operator, "gives_old", False) for node in self.nodes):
            return True  # and so do its parents, since it was asked before
        # A join has already given its parents their stores.
        at_any_cost |= len(self.parents) > 1
        if not all(parent.give_old(at_any_cost=at_any_cost) for parent in self.parents):
            return False
        for node in self.nodes:
            _give_old(node)
        return True


class StoredPlan(TablePlan):
    """A table that has a store of its own, or can be given one."""

    def give_old(self, *, at_any_cost: bool) -> bool:
        if not at_any_cost and not self.flow.node.stores:
            return False
        self.lookup()
        _give_old(self.flow.node)
        return True


def _give_old(node: Node) -> None:
    operator: Any = node.operator
    node.revise(replace(operator, gives_old=True))


def wants_store(options: TableOptions) -> bool:
    return options.get("name") is not None or options.get("ttl") is not None


def from_stream(
    flow: Flow, kind: str, name: StateName, options: TableOptions, history_ms: int | None = None
) -> TablePlan:
    """The table whose updates are the records of `flow`, which are already in the tasks of their keys."""
    if history_ms is not None and options.get("ttl") is not None:
        raise TopologyError("a table cannot have both versioned= and ttl=: a version that expired would hide its past")
    layout = table_layout(options) if history_ms is None else VersionedLayout(history_ms)
    in_memory(options.get("store", "rocksdb"))  # a mistake raises here, though the store may come later or never
    # Whether or not it ever gets its store, so that what follows is named and arranged the same.
    table = replace(flow.then(kind, AsChanges(), name.name), after_state=True).from_state(name.name)

    @cache
    def lookup() -> Lookup:
        store = table.add_store(name, layout, table.key, table.value, options)
        table.node.revise(Materialize(store), [store])
        return ByKey(store) if history_ms is None else ByVersion(store)

    if wants_store(options) or history_ms is not None:
        lookup()
    return StoredPlan(table, lookup, history_ms)


def stored(flow: Flow, name: StateName, options: TableOptions, *, omits_needless_deletes: bool = False) -> TablePlan:
    """The table of `flow`'s changes, kept in a store."""
    store = flow.add_store(name, table_layout(options), flow.key, flow.value, options)
    operator = Materialize(store, takes_changes=True, omits_needless_deletes=omits_needless_deletes)
    return StoredPlan(flow.then("KTABLE-MATERIALIZE", operator, store, [store]).from_state(store), lambda: ByKey(store))
