"""Which steps could tell that a release was cut short, if the rest of its record reached them first.

Two steps can tell of each other if they share a store or a topic, or if one step follows both.
See `processors/pieces.py`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cache

from tailrace.processors.aggregations.windowing import WindowAggregate
from tailrace.processors.custom import Custom
from tailrace.processors.joins.streams import StreamJoinSide
from tailrace.processors.sink import Sink
from tailrace.topology.graph import Node, reach
from tailrace.topology.structure import Structure

_ANY_TOPIC = "any topic"


class Overtaking:
    """For one sub-topology: which releases may be cut short, and before which steps they must then be finished."""

    def __init__(self, structure: Structure, nodes: Sequence[Node]) -> None:
        self._structure = structure
        self._routes_by_record = any(callable(sink.topic) for node in nodes for sink in _sinks(node))
        self.followers = cache(self._followers)
        self.guards: dict[Node, set[str]] = defaultdict(set)
        """For each step that could tell, the steps whose releases must be out before it runs."""
        for releasing in (node for node in nodes if node.operator.releases):
            for node in self._overtakers(releasing, nodes):
                self.guards[node].add(releasing.name)

    def may_stop(self, node: Node) -> bool:
        """Not if what follows it uses a store that an earlier step goes on writing after it has forwarded."""
        if not node.operator.releases:
            return True  # its jobs run from time hooks, when no earlier step is half way through a record
        earlier = reach(node.parents, lambda each: each.parents)
        writing = (each for each in earlier if _writes_after_forwarding(each))
        return self._used_by(writing).isdisjoint(self._used_by(self.followers(node)))

    def _followers(self, node: Node) -> list[Node]:
        children = self._structure.children
        return reach(children[node], children.__getitem__)

    def _overtakers(self, releasing: Node, nodes: Sequence[Node]) -> Iterable[Node]:
        followers = set(self.followers(releasing))
        used_later, within = self._used_by(followers), {releasing, *followers}
        used = used_later | self._used_by([releasing])
        for node in nodes:
            if node in followers:
                could_tell = not within.issuperset(node.parents)
            else:
                could_tell = not self._used_by([node]).isdisjoint(used_later if node is releasing else used)
            if could_tell:
                yield node

    def _used_by(self, nodes: Iterable[Node]) -> set[Hashable]:
        used: set[Hashable] = set()
        for node in nodes:
            used.update(("store", name) for name in self._structure.local_stores(node))
            for sink in _sinks(node):
                used.add(_ANY_TOPIC if self._routes_by_record and not sink.internal else (sink.internal, sink.topic))
        return used


def _sinks(node: Node) -> list[Sink]:
    return [node.operator] if isinstance(node.operator, Sink) else node.side_sinks


def _writes_after_forwarding(node: Node) -> bool:
    operator = node.operator
    return isinstance(operator, Custom | StreamJoinSide) or (
        isinstance(operator, WindowAggregate) and not operator.on_close
    )
