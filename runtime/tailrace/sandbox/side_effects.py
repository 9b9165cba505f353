"""The steps that exist to reach outside the topology. Any other function is taken to be pure, as a replay takes it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

from tailrace.processors.custom import Custom
from tailrace.processors.stateless import Peek
from tailrace.records import Record
from tailrace.topology.graph import Graph, Node

MayCall: TypeAlias = Callable[[Node], bool]
"""Is asked once for each such step, before any of its code runs."""


class Consent:
    """A record passes a refused `peek` unchanged, and ends at a refused processor, `map_async` or `map_batch`."""

    def __init__(self, graph: Graph, may_call: MayCall) -> None:
        self._may_call = may_call
        self._answers: dict[str, bool] = {}
        for node in graph.nodes.values():
            if isinstance(node.operator, Peek):
                node.revise(self._asking_peek(node, node.operator))
            elif isinstance(node.operator, Custom):
                node.revise(self._asking_processor(node, node.operator))

    def refuses(self, node: Node) -> bool:
        if not (isinstance(node.operator, Peek | Custom) or node.operator.defers):
            return False
        if node.name not in self._answers:
            self._answers[node.name] = self._may_call(node)
        return not self._answers[node.name]

    def _asking_peek(self, node: Node, peek: Peek) -> Peek:
        return replace(peek, action=lambda key, value: self.refuses(node) or peek.action(key, value))

    def _asking_processor(self, node: Node, custom: Custom) -> Custom:
        """It is asked about when its task starts, since `init`, timers and schedules run without a record."""
        return replace(custom, factory=lambda: _Idle() if self.refuses(node) else custom.factory())


class _Idle:
    def process(self, record: Record[Any, Any]) -> None:
        pass

    def on_timer(self, key: Any, timestamp: int) -> None:
        pass
