"""The way from each of a task's steps to the next: inlined in the code being written if it fits, or else a call."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from tailrace.engine.task.compiler.probe import Probe
from tailrace.engine.task.compiler.redating import must_redate, redated
from tailrace.errors import ProcessingError
from tailrace.processors.code import Code, Names
from tailrace.processors.context import Forward, TaskContext
from tailrace.processors.joins.foreign_key import Resolve
from tailrace.processors.operator import InlineOperator, Operator
from tailrace.processors.source import Source
from tailrace.processors.stateless import BranchArm
from tailrace.processors.step import Step
from tailrace.serdes.base import Serde
from tailrace.serdes.originals import may_be_untyped_json
from tailrace.topology import Blueprint, SubTopology
from tailrace.topology.chains import make_room_on_stack
from tailrace.topology.graph import Node
from tailrace.topology.overtaking import Overtaking

_DEEPEST_BLOCK = 12  # CPython refuses 20 nested loops and try blocks
_MOST_INLINED = 50  # a step's code is written again for each function that inlines it
_NO_TIMESTAMP = (
    "this step goes by time, but the record has no timestamp, or one before 1970: "
    "have its producer set one, or pass timestamp= to its source"
)


class TaskWiring:
    """Makes a task's `steps`, binds their operators, and is the `Wiring` through which those reach their children."""

    def __init__(
        self,
        blueprint: Blueprint,
        subtopology: SubTopology,
        context: TaskContext,
        *,
        folding: bool,
        redates: bool,
        probe: Probe | None,
    ) -> None:
        self.blueprint, self.subtopology, self.context = blueprint, subtopology, context
        self._children, self._redates, self._probe = blueprint.structure.children, redates, probe
        self._overtaking = Overtaking(blueprint.structure, subtopology.nodes)
        self._entries: dict[Node, Forward] = {}
        self._forwards: dict[tuple[str, str | None], Forward] = {}
        self._inlined = 0  # how many steps in a row the function being written has taken in
        self._has_originals = any(map(may_be_untyped_json, _incoming_values(blueprint, subtopology)))
        context.in_hand.carries_originals = self._has_originals
        make_room_on_stack(max((node.chain_length for node in subtopology.nodes), default=0))

        in_order = {step for topic in blueprint.ordered_topics.values() for step in topic.steps}
        self.steps = {
            node: self._step(node, order, folding=folding and node.name not in in_order)
            for order, node in enumerate(subtopology.nodes)
        }
        for node in reversed(subtopology.nodes):  # children first, since binding a step writes their code
            if isinstance(node.operator, InlineOperator):
                self.steps[node].prepared = node.operator.prepare(self.steps[node])
            elif not isinstance(node.operator, Source):
                self._entry(node)

    def forward(self, step: Step, child: str | None) -> Forward:
        if (step.name, child) not in self._forwards:
            node = self.blueprint.graph.nodes[step.name]
            record = _parameters(changes=node.operator.gives_changes)
            code = Code(step, str(record))
            if self._has_originals and node.operator.passes_original:
                record = _after(node.operator, code.take_original(record))
            self._pass_on([each for each in self._children[node] if child in (None, each.name)], code, record)
            self._forwards[step.name, child] = code.build()
        return self._forwards[step.name, child]

    def inline_children(self, step: Step, code: Code, record: Names) -> None:
        self._pass_on(self._children[self.blueprint.graph.nodes[step.name]], code, record)

    def followers(self, step: Step) -> Collection[str]:
        return {node.name for node in self._overtaking.followers(self.blueprint.graph.nodes[step.name])}

    def may_stop(self, step: Step) -> bool:
        return self._overtaking.may_stop(self.blueprint.graph.nodes[step.name])

    def _step(self, node: Node, order: int, *, folding: bool) -> Step:
        blueprint, children = self.blueprint, tuple(child.name for child in self._children[node])
        traits = blueprint.structure.traits(node, folding=folding, discards=blueprint.topology.on_error != "fail")
        return Step(node.name, order, node.origin, children, traits, self.context, blueprint, self)

    def _pass_on(self, nodes: Sequence[Node], code: Code, record: Names) -> None:
        if self._probe is not None:
            self._probe.giving(code, record)
        for number, node in enumerate(nodes, 1):
            # The last child may have the record itself. So may each arm of a branch, as only one takes it.
            is_shared = number < len(nodes) and not isinstance(node.operator, BranchArm)
            watched = nullcontext() if self._probe is None else self._probe.taking(code, record)
            with code.writing(self.steps[node]), watched:
                if releasing := self._overtaking.guards.get(node):
                    self.steps[node].finish_owed(code, releasing)
                self._give(node, code, self._fit_for(node, code, record, is_shared=is_shared))

    def _fit_for(self, node: Node, code: Code, record: Names, *, is_shared: bool) -> Names:
        """The record as a step must have it: its own, in its key's task, and with a timestamp that it can use."""
        traits = self.steps[node].traits
        if (check := self.blueprint.entry_key_check(node.name)) is not None:
            check.write(code, record)
        if is_shared:
            record = code.copy_record(record, value=traits.uses_value)
        if traits.needs_time:
            with code.block(f"if {record.timestamp} < 0"):
                code.line(f"raise {code.constant('error', ProcessingError)}({_NO_TIMESTAMP!r})")
        if self._redates and must_redate(self.blueprint, node):
            record = redated(self.blueprint, node, code, record)
        return record

    def _give(self, node: Node, code: Code, record: Names) -> None:
        operator = node.operator
        fits = len(node.parents) == 1 and code.depth < _DEEPEST_BLOCK and self._inlined < _MOST_INLINED
        # Another function finds the bytes that the value was read from in `in_hand.original`.
        takes_original = not fits if isinstance(operator, InlineOperator) else operator.passes_original
        if self._has_originals and (takes_original or node.side_sinks):
            code.hand_on_original(record)
        if isinstance(operator, InlineOperator) and fits:
            self._inline(node, operator, code, record)
        else:
            code.note_effect()
            code.line(f"{code.constant('step', self._entry(node))}({record})")

    def _inline(self, node: Node, operator: InlineOperator, code: Code, record: Names) -> None:
        self._inlined += 1
        record = _after(operator, record.lent() if operator.uses_value else record)
        operator.inline(self.steps[node], code, record, partial(self._pass_on, self._children[node], code))
        self._inlined -= 1

    def _entry(self, node: Node) -> Forward:
        """The function that runs a step, for the callers that do not inline it."""
        if node not in self._entries:
            step, operator = self.steps[node], node.operator
            outer, self._inlined = self._inlined, 0
            if isinstance(operator, InlineOperator):
                record = _parameters(changes=operator.takes_changes)
                code = Code(step, str(record))
                self._inline(node, operator, code, code.take_original(record) if self._has_originals else record)
                self._entries[node] = code.build()
            else:
                self._entries[node] = operator.bind(step)
            self._inlined = outer
        return self._entries[node]


def _incoming_values(blueprint: Blueprint, subtopology: SubTopology) -> Iterator[Serde[Any]]:
    """Those of its inputs, and of the rows that its joins get from elsewhere."""
    graph = blueprint.graph
    for node in subtopology.nodes:
        if isinstance(node.operator, Source):
            yield node.operator.value
        elif isinstance(node.operator, Resolve):
            yield node.operator.join.right.value
        yield from (graph.stores[name].value for name in node.stores if name in graph.global_topics)


def _after(operator: Operator, record: Names) -> Names:
    return record.exposed() if operator.uses_value and not operator.only_reads else record


def _parameters(*, changes: bool) -> Names:
    return Names(old="old" if changes else None)
