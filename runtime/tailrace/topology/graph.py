"""Nodes, stores and internal topics, checked as they are added, so that a mistake raises at the user's own line."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import FrameType

from tailrace.errors import TopologyError
from tailrace.processors.operator import Operator
from tailrace.processors.sink import Sink
from tailrace.processors.source import Source
from tailrace.state.schema import StoreSpec
from tailrace.topology.chains import LONGEST_CHAIN, make_room_on_stack

PACKAGE = str(Path(__file__).parents[1]) + "/"
MAX_TOPIC_LENGTH = 249
_LEGAL_NAME = re.compile(r"[A-Za-z0-9._-]+")


@dataclass(eq=False)
class Node:
    name: str
    operator: Operator
    parents: tuple[Node, ...] = ()
    stores: tuple[str, ...] = ()
    origin: tuple[str, int] | None = None
    """The user's file and line that declared it."""
    chain_length: int = 0
    """The most steps that a record can have come through since its source, with this one unless it is a sink."""

    @property
    def side_sinks(self) -> list[Sink]:
        return [output for output in self.operator.side_outputs() if isinstance(output, Sink)]

    def revise(self, operator: Operator, stores: Sequence[str] = ()) -> None:
        """For a later step that needs more of this one, such as a store. Copies of the graph are not affected."""
        self.operator, self.stores = operator, (*self.stores, *stores)


@dataclass
class Graph:
    nodes: dict[str, Node] = field(default_factory=dict)
    """Parents come before their children."""
    stores: dict[str, StoreSpec] = field(default_factory=dict)
    global_topics: dict[str, str] = field(default_factory=dict)
    """The topic that feeds each global store."""
    internal_topics: dict[str, int | None] = field(default_factory=dict)
    """Without the application's prefix, each with its partition count if the user chose one."""
    copartitioned: list[tuple[Node, ...]] = field(default_factory=list)
    """Groups of nodes whose inputs must have equally many partitions."""

    def copy(self) -> Graph:
        graph = Graph(*(part.copy() for part in vars(self).values()))
        nodes = graph.nodes
        for name, node in self.nodes.items():
            nodes[name] = replace(node, parents=tuple(nodes[parent.name] for parent in node.parents))
        graph.copartitioned = [tuple(nodes[node.name] for node in group) for group in self.copartitioned]
        return graph

    def add(self, name: str, operator: Operator, parents: Sequence[Node] = (), stores: Sequence[str] = ()) -> Node:
        if check_step_name(name) in self.nodes:
            raise TopologyError(f"there is already a step named {name!r}{declared_at(self.nodes[name])}")
        for parent in parents:
            if self.nodes.get(parent.name) is not parent:
                raise TopologyError(f"step {parent.name!r} belongs to another builder")
            if isinstance(parent.operator, Sink):
                raise TopologyError(f"{parent.name!r} is a sink, so it cannot be the parent of {name!r}")
        if isinstance(operator, Source) and not operator.internal:
            self._check_unread(operator.topics, operator.pattern)
        length = _chain_length(name, operator, parents)
        make_room_on_stack(length)
        self.nodes[name] = Node(name, operator, tuple(parents), tuple(dict.fromkeys(stores)), _user_line(), length)
        return self.nodes[name]

    def add_store(self, spec: StoreSpec) -> str:
        if not isinstance(spec, StoreSpec):
            raise TopologyError(f"expected a store such as stores.key_value('name'), not {spec!r}")
        if self.stores.setdefault(check_name(spec.name, "store"), spec) is not spec:
            raise TopologyError(f"there is already a store named {spec.name!r}; to share it, pass the same object")
        return spec.name

    def add_global_store(self, spec: StoreSpec, topic: str) -> None:
        self._check_unread([check_name(topic, "topic")], None)
        if spec.name in self.global_topics:
            raise TopologyError(f"global store {spec.name!r} already has a topic")
        self.global_topics[self.add_store(spec)] = topic

    def add_internal_topic(self, name: str, partitions: int | None = None) -> None:
        if check_name(name, "topic") in self.internal_topics:
            raise TopologyError(f"there is already an internal topic named {name!r}: give the step another name")
        self.internal_topics[name] = partitions

    def sources(self) -> Iterator[tuple[Node, Source]]:
        return ((node, node.operator) for node in self.nodes.values() if isinstance(node.operator, Source))

    def sinks(self) -> Iterator[tuple[Node, Sink]]:
        return ((node, node.operator) for node in self.nodes.values() if isinstance(node.operator, Sink))

    def children(self) -> dict[Node, list[Node]]:
        children: dict[Node, list[Node]] = {node: [] for node in self.nodes.values()}
        for node in children:
            for parent in node.parents:
                children[parent].append(node)
        return children

    def _check_unread(self, topics: Sequence[str], pattern: re.Pattern[str] | None) -> None:
        for topic in self.global_topics.values():
            if topic in topics or (pattern is not None and pattern.fullmatch(topic)):
                raise TopologyError(f"topic {topic!r} already feeds a global store, and can be read only once")
        for node, other in self.sources():
            if other.internal:
                continue
            shared = [topic for topic in topics if topic in other.topics or _matches(other.pattern, topic)]
            shared += [topic for topic in other.topics if _matches(pattern, topic)]
            if shared or (pattern is not None and pattern == other.pattern):
                raise TopologyError(
                    f"{shared[0] if shared else pattern!r} is already read by {node.name}{declared_at(node)}. "
                    "A topic can be read in one way only: use that stream or table again"
                )


def reach(starts: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """The starts, and all that can be reached from them."""
    found = dict.fromkeys(starts)
    pending = list(found)
    while pending:
        for node in neighbours(pending.pop()):
            if node not in found:
                found[node] = None
                pending.append(node)
    return list(found)


def sources_of(nodes: Iterable[Node]) -> list[Source]:
    """The sources that feed these nodes within their own sub-topology."""
    return [node.operator for node in reach(nodes, lambda node: node.parents) if isinstance(node.operator, Source)]


def check_name(name: object, what: str) -> str:
    if not isinstance(name, str) or not _LEGAL_NAME.fullmatch(name) or name in (".", ".."):
        raise TopologyError(f"{name!r} cannot name a {what}: Kafka allows only letters, digits, '.', '_' and '-'")
    if len(name) > MAX_TOPIC_LENGTH:
        raise TopologyError(f"{name!r} is too long for a {what}: Kafka allows {MAX_TOPIC_LENGTH} characters")
    return name


def check_step_name(name: object) -> str:
    if not isinstance(name, str) or not name:
        raise TopologyError(f"a step's name must be text, not {name!r}")
    return name


def _chain_length(name: str, operator: Operator, parents: Sequence[Node]) -> int:
    before = max((parent.chain_length for parent in parents), default=0)
    if isinstance(operator, Source | Sink):
        return before
    if before == LONGEST_CHAIN:
        raise TopologyError(
            f"{name!r} would follow {LONGEST_CHAIN:,} other steps in a row, which is the limit: do the work of several "
            "in one function, or cut the chain with a topic, as .repartition() does"
        )
    return before + 1


def _matches(pattern: re.Pattern[str] | None, topic: str) -> bool:
    return pattern is not None and pattern.fullmatch(topic) is not None


def declared_at(node: Node) -> str:
    return "" if node.origin is None else f" (at {node.origin[0]}:{node.origin[1]})"


def _user_line() -> tuple[str, int] | None:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(PACKAGE):
        frame = frame.f_back
    return None if frame is None else (frame.f_code.co_filename, frame.f_lineno)
