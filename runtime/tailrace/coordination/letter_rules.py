"""Which dead letters may be replayed, and where each enters. No I/O.

A letter is *held back* if replaying it could be wrong and nothing can tell, so that only a person can vouch for it.
It is *unfit* if it cannot be replayed at all.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from tailrace.coordination.formats import Plan, Ranges
from tailrace.letters import Letter, LetterId
from tailrace.ports import Partition
from tailrace.processors.joins.foreign_key import Register, Resolve
from tailrace.processors.sink import Sink
from tailrace.processors.tables import AsChanges, Materialize
from tailrace.topology import Blueprint
from tailrace.topology.graph import Node

_MAKES_ITSELF_GOOD = {
    "schedule": "a schedule's firing is not repeated, since its next one takes its place",
    "suppressed": "an update that suppress held is not repeated, since a newer one may have gone out",
    "expiry": "a row's expiry is not repeated, since the key may have a newer row",
    "answer": "a foreign-key join's answer is not repeated, since a newer one may have gone out",
    "unknown": "it does not say whether it holds an input record or a result",
}


class Obstacle(NamedTuple):
    state: Literal["held back", "unfit"]
    why: str


def is_own(letter: Letter, app: str) -> bool:
    """One that names no application may be anybody's, and `Rules` decides about it."""
    return letter.app in (None, app)


def input_of(letter: Letter, inputs_by_store: Mapping[str, str]) -> Partition | None:
    """The input whose task replays the letter, and beside whose offset that is noted."""
    stored = letter.origin.stored
    topic = letter.topic if stored is None else inputs_by_store.get(stored.store)
    return None if topic is None or letter.partition is None else (topic, letter.partition)


class Rules:
    def __init__(self, blueprint: Blueprint, plan: Plan, *, topic_is_shared: bool) -> None:
        """`topic_is_shared` says that a property names the dead letter topic, so that others may write to it too."""
        self._blueprint, self._plan, self._topic_is_shared = blueprint, plan, topic_is_shared
        self._counts = {} if plan.layout is None else plan.layout.partitions
        self._sources: dict[str, Node] = {}
        self.inputs_by_store: dict[str, str] = {}
        for sub in blueprint.subtopologies:
            read = {topic: node for topic in sorted(self._counts) if (node := sub.source_node(topic)) is not None}
            self._sources |= read
            if read:  # every task of the sub-topology reads the topic with the most partitions
                widest = max(read, key=self._counts.__getitem__)
                self.inputs_by_store |= {store.name: widest for store in sub.stores}
        self._tables: dict[str | None, Node | None] = {}

    def obstacle(self, letter: Letter) -> Obstacle | None:
        if (why := self._why_unfit(letter)) is not None:
            return Obstacle("unfit", why)
        return None if (why := self._why_held_back(letter)) is None else Obstacle("held back", why)

    def _why_unfit(self, letter: Letter) -> str | None:
        origin, entry = letter.origin, input_of(letter, self.inputs_by_store)
        if origin.stored is None and letter.kind != "record":
            return _MAKES_ITSELF_GOOD.get(letter.kind, "it has no copy of the result that its step could read")
        if origin.stored is not None and entry is None:
            return f"the application no longer has the store {origin.stored.store}"
        if entry is None or entry[0] not in self._sources or not 0 <= entry[1] < self._counts[entry[0]]:
            return f"the application does not read {letter.topic}/{letter.partition}"
        if origin.stored is None and (letter.offset is None or letter.offset < 0):
            return "it is no record of its topic"
        placed = letter.topic if origin.stored is None else self._blueprint.changelog(origin.stored.store)
        if origin.placement != self._plan.placement_names.get(placed or "", ""):
            return f"the keys of {placed} have been moved since it failed"
        return None

    def _why_held_back(self, letter: Letter) -> str | None:
        if letter.app is None and self._topic_is_shared:
            return "it names no application, and others may write to its topic"
        if letter.app is None and self._plan.rewinds > 0:
            return "it does not say whether it failed before a reset, which may have had its record processed again"
        if letter.app is not None and letter.origin.history != self._plan.history:
            return "it failed before a reset or a loss of state, which may have had its record processed again"
        if (table := self._table_in_doubt(letter)) is not None:
            return f"it reaches the table of step {table.name}, and nothing tells whether its row has changed since"
        return None

    def _table_in_doubt(self, letter: Letter) -> Node | None:
        stored = letter.origin.stored
        start = letter.topic if stored is None else f"{letter.kind} of {stored.store}"
        if start not in self._tables:
            if stored is None:
                node = self._sources[letter.topic or ""]
                is_checked = letter.topic not in self._blueprint.internal_topics
            else:
                node, is_checked = writer_of(self._blueprint, stored.store, letter.kind), letter.kind == "update"
            tables = tables_after(self._blueprint, node)
            self._tables[start] = next((each for each, by_key in tables if not (by_key and is_checked)), None)
        return self._tables[start]


def writer_of(blueprint: Blueprint, store: str, kind: str) -> Node:
    """The step that gives a store's results of that kind."""
    users = [node for node in blueprint.graph.nodes.values() if store in node.stores]
    return next((node for node in users if node.operator.gives_changes == (kind in ("update", "window"))), users[0])


def tables_after(blueprint: Blueprint, start: Node) -> list[tuple[Node, bool]]:
    """The steps in which a record from `start` would replace a row, each with whether it still has its key there.

    An aggregation ends the search: it adds the record to its newest total, and passes that on.
    """
    following = blueprint.structure.following
    found: list[tuple[Node, bool]] = [
        (node, False) for node in following(start) if isinstance(node.operator, Register | Resolve)
    ]
    pending = [(node, True) for node in following(start)]
    seen = set(pending)
    while pending:
        node, has_key = pending.pop()
        operator = node.operator
        if operator.gives_changes and not operator.takes_changes:
            if not isinstance(operator, AsChanges | Materialize):
                continue
            found.append((node, has_key))
        has_key &= operator.passes_key or operator.gives_changes or isinstance(operator, Sink)
        fresh = {(later, has_key) for later in following(node)} - seen
        seen |= fresh
        pending += sorted(fresh, key=lambda each: each[0].name)
    return found


# Sets of letters, as ranges of their offsets


def covers(ranges: Ranges, letter: LetterId) -> bool:
    own = ranges.get(letter.partition, ())
    index = bisect_right(own, letter.offset, key=lambda each: each[0])
    return index > 0 and letter.offset < own[index - 1][1]


def ranges_of(letters: Iterable[tuple[LetterId, bool]]) -> Ranges:
    """Takes all of the application's letters in order, each with whether it is in the set.

    A range runs on over whatever lies between two of them, such as markers and other applications' letters.
    """
    ranges: dict[int, list[tuple[int, int]]] = {}
    running: set[int] = set()
    for (partition, offset), is_in in letters:
        if is_in:
            own = ranges.setdefault(partition, [])
            own.append((own.pop()[0] if partition in running else offset, offset + 1))
            running.add(partition)
        else:
            running.discard(partition)
    return {partition: tuple(own) for partition, own in ranges.items()}
