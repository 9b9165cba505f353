"""How a graph falls into sub-topologies, and what its shape allows each step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from tailrace.processors.aggregations.regroup import Regroup
from tailrace.processors.aggregations.session_windows import SessionAggregate
from tailrace.processors.sink import Sink
from tailrace.processors.source import Source
from tailrace.processors.stateless import DropNulls, SelectKey, ToStream
from tailrace.processors.step import Traits
from tailrace.processors.tables import Materialize
from tailrace.topology.graph import Graph, Node, reach


class Structure:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.children = graph.children()
        self._users: dict[str, list[Node]] = defaultdict(list)
        for node in graph.nodes.values():
            for store in self.local_stores(node):
                self._users[store].append(node)
        self._readers = {node: self._readers_of(sink) for node, sink in graph.sinks()}
        self._preceding: dict[Node, list[Node]] = {node: [] for node in graph.nodes.values()}
        for node in graph.nodes.values():
            for later in self.following(node):
                self._preceding[later].append(node)
        self._leads: dict[Node, int] = {}
        self._traits: dict[tuple[Node, bool, bool], Traits] = {}

    def local_stores(self, node: Node) -> list[str]:
        return [store for store in node.stores if store not in self.graph.global_topics]

    def groups(self) -> list[list[Node]]:
        """The nodes that edges or shared stores connect, in the order of their first nodes."""

        def connected(node: Node) -> Iterable[Node]:
            sharers = (user for store in self.local_stores(node) for user in self._users[store])
            return [*node.parents, *self.children[node], *sharers]

        groups: list[list[Node]] = []
        placed: set[Node] = set()
        for node in self.graph.nodes.values():
            if node not in placed:
                members = set(reach([node], connected))
                groups.append([member for member in self.graph.nodes.values() if member in members])
                placed |= members
        return groups

    def downstream(self, node: Node) -> list[Node]:
        """All that a node's results reach, also through topics that this topology reads back."""
        return reach(self.following(node), self.following)

    def upstream(self, nodes: Iterable[Node]) -> list[Node]:
        """The nodes, and all whose results reach them, also through topics."""
        return reach(nodes, lambda node: node.parents or self._preceding[node])

    def traits(self, node: Node, *, folding: bool, discards: bool) -> Traits:
        """`discards` is whether `on_error` may leave a record out. Every task asks again after every abort."""
        if (node, folding, discards) not in self._traits:
            self._traits[node, folding, discards] = self._find_traits(node, folding=folding, discards=discards)
        return self._traits[node, folding, discards]

    def _find_traits(self, node: Node, *, folding: bool, discards: bool) -> Traits:
        return Traits(
            folds=folding and self._may_fold(node),
            uses_value=node in self._need_value,
            lends_key=not self._lead_to_functions.isdisjoint(self.following(node)),
            lends_value=not self._need_value.isdisjoint(self.following(node)),
            borrows_value=not self._may_give_users_object.isdisjoint(node.parents),
            keeps_null_keys=node in self._readers and any(n.operator.joins_null_keys for n in self.downstream(node)),
            feeds_weights=self.weighted_reader(node) is not None,
            gives_old=any(not isinstance(child.operator, ToStream) for child in self.children[node]),
            updates_fail_alone=discards and not self._is_regrouped(node),
            needs_time=node.operator.needs_time([self.graph.stores[store].layout for store in node.stores]),
            carries_time=node.operator.defers and self._has_state_after(node),
            lead_ms=self.lead_ms(node),
        )

    def lead_ms(self, node: Node) -> int:
        """For how long the steps before it, also beyond repartitions, can have held back a record that it is given."""
        if not self._leads:
            self._leads = leads = dict.fromkeys(self.graph.nodes.values(), 0)
            for each in self.graph.nodes.values():
                is_final = isinstance(each.operator, Sink) and not each.operator.internal
                for later in () if is_final else self.following(each):
                    leads[later] = max(leads[later], leads[each] + each.operator.holds_ms)
        return self._leads[node]

    def weighted_reader(self, sink: Node) -> Node | None:
        """The count that alone reads what an internal sink writes, if there is one."""
        readers = [child for source in self._readers.get(sink, ()) for child in self.children[source]]
        return readers[0] if len(readers) == 1 and readers[0].operator.sums_weights else None

    def rejoins_after_deferring(self, source: Node) -> bool:
        """Whether a source's records can reach one step by two ways, one of them through a step that defers."""
        fed = set(reach([source], self.children.__getitem__))
        late = reach((node for node in fed if node.operator.defers), self.children.__getitem__)
        return any(len(fed.intersection(node.parents)) > 1 for node in late)

    def _is_regrouped(self, node: Node) -> bool:
        """Whether its old values reach a `group_by`, which would subtract one that it never added if it missed any."""

        def takers(table: Node) -> Iterable[Node]:
            changes = (child for child in self.children[table] if child.operator.takes_changes)
            return (child for child in changes if not isinstance(child.operator, Materialize))  # it has its own

        return any(isinstance(later.operator, Regroup) for later in reach(takers(node), takers))

    def following(self, node: Node) -> list[Node]:
        return self._readers.get(node) or self.children[node]

    def _readers_of(self, sink: Sink) -> list[Node]:
        def reads(source: Source) -> bool:
            if not isinstance(sink.topic, str) or source.internal != sink.internal:
                return False
            return sink.topic in source.topics or bool(source.pattern and source.pattern.fullmatch(sink.topic))

        return [node for node, source in self.graph.sources() if reads(source)]

    def _may_fold(self, node: Node) -> bool:
        if node in self._readers:
            count = self.weighted_reader(node)
            return count is not None and self._may_fold(count)
        stores = [self.graph.stores[name] for name in node.stores]
        if not stores or not all(store.cached and self._users[store.name] == [node] for store in stores):
            return False  # another step that reads the store would see when the commits fall
        downstream = self.downstream(node)
        if not all(later.operator.stateless for later in downstream):
            return False  # and so would state that follows the results
        if not node.operator.forwards_updates or all(store.asks_to_fold for store in stores):
            return True
        return not any(later.operator.sees_each_update and not _drops_retractions(later) for later in downstream)

    @cached_property
    def _lead_to_functions(self) -> set[Node]:
        """The steps that show records to a user's function, and all those before them."""
        return set(self.upstream(node for node in self.graph.nodes.values() if node.operator.uses_value))

    @cached_property
    def _need_value(self) -> set[Node]:
        """The steps that use their records' values, and those that pass theirs on to such a step."""
        users = (node for node in self.graph.nodes.values() if node.operator.uses_value)
        return set(reach(users, lambda node: (each for each in self._preceding[node] if each.operator.passes_value)))

    @cached_property
    def _may_give_users_object(self) -> set[Node]:
        """The steps that forward what a user's function has returned, and those after them in their sub-topology."""
        makers = (node for node in self.graph.nodes.values() if node.operator.makes_value)
        return set(reach(makers, self.children.__getitem__))

    def _has_state_after(self, node: Node) -> bool:
        """Before any other step that defers, which would then be the one to move time on."""
        after = reach(self.children[node], lambda later: () if later.operator.defers else self.children[later])
        return any(not later.operator.stateless for later in after)


def _drops_retractions(node: Node) -> bool:
    """Whether it is a `drop_nulls` on a stream of sessions, which keeps the sessions that replace those it drops."""
    if not isinstance(node.operator, DropNulls):
        return False
    (earlier,) = node.parents
    while isinstance(earlier.operator, ToStream | SelectKey):
        (earlier,) = earlier.parents
    return isinstance(earlier.operator, SessionAggregate)
