"""Compiles a sub-topology, for one task, into a few plain functions.

Each input gets one loop that decodes a message and runs every inline step after it with no call between them. Steps
with state are closures that the loop calls, and what follows each of those is fused in turn.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

from tailrace.engine.task.partition_group import RecordQueue
from tailrace.engine.task.timekeeper import Timekeeper
from tailrace.errors import ProcessingError
from tailrace.processors.code import Code, Names, Original
from tailrace.processors.context import Event, Forward, TaskContext
from tailrace.processors.in_hand import Message
from tailrace.processors.operator import InlineOperator, Operator
from tailrace.processors.own_headers import ORDER, sort_time_in
from tailrace.processors.sink import Sink
from tailrace.processors.source import Source
from tailrace.processors.stateless import BranchArm
from tailrace.processors.step import Step
from tailrace.serdes.codec import Codec
from tailrace.serdes.originals import may_be_untyped_json, untyped_json
from tailrace.times import UNKNOWN
from tailrace.topology import Blueprint, SubTopology
from tailrace.topology.graph import Node, reach
from tailrace.topology.timing import allowance_ms, believed_leap_ms, keeps_time, preloaded_inputs

_DEEPEST_BLOCK = 12  # CPython refuses 20 nested loops and try blocks
_LONGEST_CHAIN = 50  # inlining recurses
_LONGEST_LEAD_MS = 55 * 60_000  # short of the brokers' hour, since their clocks are not ours
_NO_TIMESTAMP = (
    "this step goes by time, but the record has no timestamp, or one before 1970: "
    "have its producer set one, or pass timestamp= to its source"
)


class Compiler:
    """Without a `timekeeper`, every record moves the clocks to its own timestamp."""

    def __init__(
        self,
        blueprint: Blueprint,
        subtopology: SubTopology,
        context: TaskContext,
        *,
        folding: bool,
        timekeeper: Timekeeper | None = None,
    ) -> None:
        self._timekeeper = timekeeper
        context.clocks.preloaded = preloaded_inputs(blueprint, subtopology)
        self._blueprint, self._subtopology, self._context = blueprint, subtopology, context
        self._children = blueprint.structure.children
        in_order = {step for topic in blueprint.ordered_topics.values() for step in topic.steps}
        self.steps = {
            node: Step(
                node.name,
                order,
                node.origin,
                tuple(child.name for child in self._children[node]),
                blueprint.structure.traits(
                    node, folding=folding and node.name not in in_order, discards=blueprint.topology.on_error != "fail"
                ),
                context,
                blueprint,
                self,
            )
            for order, node in enumerate(subtopology.nodes)
        }
        self._entries: dict[Node, Forward] = {}
        self._forwards: dict[tuple[str, str | None], Forward] = {}
        self._chain = 0
        sources = (node.operator for node in subtopology.nodes if isinstance(node.operator, Source))
        self._has_originals = any(may_be_untyped_json(source.value) for source in sources)
        context.in_hand.carries_originals = self._has_originals
        for node in reversed(subtopology.nodes):
            if isinstance(node.operator, InlineOperator):
                self.steps[node].prepared = node.operator.prepare(self.steps[node])
            elif not isinstance(node.operator, Source):
                self._entry(node)

    def forward(self, step: Step, child: str | None) -> Forward:
        if (step.name, child) not in self._forwards:
            node = self._blueprint.graph.nodes[step.name]
            names = _parameters(changes=node.operator.gives_changes)
            code = Code(step, str(names))
            if self._has_originals and node.operator.passes_original:
                names = _after(node.operator, code.take_original(names))
            self._pass_on([each for each in self._children[node] if child in (None, each.name)], code, names)
            self._forwards[step.name, child] = code.build()
        return self._forwards[step.name, child]

    def inline_children(self, step: Step, code: Code, record: Names) -> None:
        self._pass_on(self._children[self._blueprint.graph.nodes[step.name]], code, record)

    def connect(self, queue: RecordQueue) -> None:
        """Gives an input the function that processes its messages."""
        node = self._subtopology.source_node(queue.topic)
        source = self._subtopology.source(queue.topic)
        assert node is not None
        step = self.steps[node]
        keys, values = self._blueprint.codec_pair(
            source.key, source.value, source.copy_of or queue.topic, f"from topic {queue.topic}"
        )
        stamper = source.stamper(step)
        if stamper is not None:
            queue.stamp = partial(_stamp_ahead, stamper, keys, values)

        code = Code(step, "messages", harmless=True)
        # Where a deferring step moves stream time, the input's own is kept apart, as it runs ahead of the results.
        is_kept_apart = self._timekeeper is not None and self._deferral(node) == "carries time"
        input_clock = self._context.clocks.named(f"{queue.topic} time") if is_kept_apart else queue
        clock, judge = code.constant("input", input_clock), None
        code.line(f"in_hand.topic = {queue.topic!r}")
        code.line(f"latest = {clock}.time")
        if self._timekeeper is not None:
            witnessed = not source.internal and source.timestamp not in ("ingestion", "processing")
            allowance = allowance_ms(self._blueprint, [node])
            leap = believed_leap_ms(self._blueprint, self._subtopology, node)
            watched = self._timekeeper.watch(queue, input_clock, allowance, leap, witnessed=witnessed)
            judge = code.constant("judge", watched)
            code.line(f"trusted, clocks.limit = {judge}.trusted, {judge}.limit")
        sorted_input = code.constant("queue", queue) if self._context.ordered_outputs else None
        if sorted_input is not None:
            code.line(f"sort_time = {sorted_input}.sort_time")
        with code.block("try"), code.block("for message in messages"):
            code.line("in_hand.message = message")
            code.line("in_hand.headers = headers = message.headers()")
            if source.internal:
                self._context.in_hand.repartitions.add(queue.topic)
                with code.block(f"if headers and headers[-1][0] == {ORDER!r}"):
                    code.line("in_hand.headers = headers[:-1] or None")
            with code.writing(step, "deserialization"):
                key_bytes, value_bytes = code.assign("raw", "message.key()"), code.assign("raw", "message.value()")
                key, value = code.decode(keys, key_bytes, "key"), code.decode(values, value_bytes, "value")
            self._check_key(node, code, Names(key, encoded_key=(key_bytes, keys)))
            if stamper is None:
                code.line("timestamp = message.timestamp()[1]")
            else:
                code.line(f"timestamp = {code.constant('stamp', stamper)}(message, {key}, {value})")
            with code.block("if timestamp < 0"):
                if callable(source.timestamp):  # as in Java, it drops a record by taking its timestamp away
                    with code.block(f"if timestamp == {UNKNOWN} and message.timestamp()[1] >= 0"):
                        code.line(f"{code.constant('drop', step.drop)}('bad_timestamp')")
                        code.line("continue")
                code.line(f"timestamp = {UNKNOWN}")  # Kafka's mark for a record that has none
            time = "timestamp" if judge is None else _judged_time(code, judge)
            if sorted_input is not None:
                _note_sort_time(code, time, is_repartition=source.internal)
            record = Names(key, value, encoded_key=(key_bytes, keys))
            if (form := untyped_json(values.serde)) is not None:
                record = replace(record, original=Original(value, value_bytes))
                # Bytes with a schema's id are never written as they are, and `timestamp=` has been given the value.
                record = record.exposed() if form == "framed" or callable(source.timestamp) else record
            self._process(node, queue.topic, code, record, time)
            if sorted_input is not None:
                code.line("sort_time = in_hand.sort_time")
        with code.block("finally"):
            code.line(f"{clock}.time = latest")
            if sorted_input is not None:
                code.line(f"{sorted_input}.sort_time = sort_time")
        queue.read = code.build()

    def _deferral(self, source: Node) -> Literal["carries time", "in step"] | None:
        """Whether a deferring step moves stream time as its results come in, or is waited for after each record."""
        prompt = reach([source], lambda node: () if self.steps[node].traits.carries_time else self._children[node])
        carried = any(self.steps[node].traits.carries_time for node in prompt)
        # State beside a deferring step, or a merge after it, would see how far its results lag, so then none may.
        in_step = self._blueprint.structure.rejoins_after_deferring(source)
        in_step |= carried and not all(node.operator.stateless for node in prompt)
        return "in step" if in_step else "carries time" if carried else None

    def _process(self, source: Node, topic: str, code: Code, record: Names, time: str) -> None:
        """`time` is the variable that says how far the record moves the clocks."""
        hooks, deferral = self._context.hooks, self._deferral(source)
        if deferral == "carries time":
            self._pass_on(self._children[source], code, record)
            if self._timekeeper is None:
                return
        else:
            if (hooks["before_record"] or hooks["after_record"]) and topic not in self._context.clocks.preloaded:
                with code.block(f"if {time} > clocks.stream_time"):
                    code.line(f"clocks.stream_time = {time}")
            self._call_hooks(code, "before_record")
            self._pass_on(self._children[source], code, record)
            if deferral == "in step":
                code.line("context.drain()")
            self._call_hooks(code, "after_record")
        with code.block(f"if {time} > latest"):
            code.line(f"latest = {time}")

    def _call_hooks(self, code: Code, event: Event) -> None:
        for hook in self._context.hooks[event]:
            code.note_effect()
            code.line(f"{code.constant(event, hook.call)}()")

    def _pass_on(self, nodes: Sequence[Node], code: Code, given: Names) -> None:
        for number, node in enumerate(nodes, 1):
            fits = len(node.parents) == 1 and code.depth < _DEEPEST_BLOCK and self._chain < _LONGEST_CHAIN
            with code.writing(self.steps[node]):
                # The last child may have the original. So may each arm of a branch, as only one takes the record.
                is_shared = number < len(nodes) and not isinstance(node.operator, BranchArm)
                record = code.copy_record(given, value=self.steps[node].traits.uses_value) if is_shared else given
                if self.steps[node].traits.needs_time:
                    with code.block(f"if {record.timestamp} < 0"):
                        code.line(f"raise {code.constant('error', ProcessingError)}({_NO_TIMESTAMP!r})")
                if self._must_redate(node):
                    record = self._redated(node, code, record)
                takes_original = (
                    not fits if isinstance(node.operator, InlineOperator) else node.operator.passes_original
                )
                if self._has_originals and (takes_original or node.side_sinks):
                    code.hand_on_original(record)
                if isinstance(node.operator, InlineOperator) and fits:
                    self._inline(node, node.operator, code, record)
                else:
                    code.note_effect()
                    code.line(f"{code.constant('step', self._entry(node))}({record})")

    def _must_redate(self, node: Node) -> bool:
        """Whether it writes results of state, which a record that is dated ahead can date for good, to a topic that
        may refuse them. Kafka 4 takes nothing that is an hour ahead, unless the topic is set to.
        """
        structure = self._blueprint.structure
        if self._timekeeper is None or not isinstance(node.operator, Sink):
            return False
        readers = [self._blueprint.subtopology_of[each] for each in structure.following(node)]
        if node.operator.internal and any(
            keeps_time(self._blueprint, self._blueprint.subtopologies[n]) for n in readers
        ):
            return False
        return not all(earlier.operator.stateless for earlier in structure.upstream([node]))

    def _redated(self, sink: Node, code: Code, record: Names) -> Names:
        lead = _LONGEST_LEAD_MS + allowance_ms(self._blueprint, [sink])
        timestamp = code.assign("timestamp", record.timestamp)
        with code.block(f"if {timestamp} > clocks.limit and {timestamp} > clocks.present + {lead}"):
            code.line(f"{timestamp} = clocks.wall_time")
        return replace(record, timestamp=timestamp)

    def _inline(self, node: Node, operator: InlineOperator, code: Code, record: Names) -> None:
        self._chain += 1
        record = _after(operator, record.lent() if operator.uses_value else record)
        operator.inline(self.steps[node], code, record, partial(self._go_on_from, node, code))
        self._chain -= 1

    def _go_on_from(self, node: Node, code: Code, record: Names) -> None:
        if not self._blueprint.structure.local_stores(node):  # a look-up checks its own misses
            self._check_key(node, code, record)
        self._pass_on(self._children[node], code, record)

    def _check_key(self, node: Node, code: Code, record: Names) -> None:
        if (check := self._blueprint.key_check(node.name)) is not None:
            check.write(code, record)

    def _entry(self, node: Node) -> Forward:
        if node not in self._entries:
            step, operator = self.steps[node], node.operator
            outer, self._chain = self._chain, 0
            if isinstance(operator, InlineOperator):
                names = _parameters(changes=operator.takes_changes)
                code = Code(step, str(names))
                self._inline(node, operator, code, code.take_original(names) if self._has_originals else names)
                self._entries[node] = code.build()
            else:
                self._entries[node] = operator.bind(step)
            self._chain = outer
        return self._entries[node]


def _judged_time(code: Code, judge: str) -> str:
    time = code.assign("time", "timestamp")
    with code.block("if timestamp > trusted"):
        code.line(f"{time} = {judge}.time_of(message, timestamp, latest)")
        code.line(f"trusted = {judge}.trusted")
    return time


def _note_sort_time(code: Code, time: str, *, is_repartition: bool) -> None:
    """That of the record's results: the latest time that its input has had, which on a repartition is a sort time."""
    if is_repartition:
        time = code.assign(
            "time", f"{code.constant('sort_time_in', sort_time_in)}(headers, {time}) if headers else {time}"
        )
    code.line(f"in_hand.sort_time = {time} if {time} > sort_time else sort_time")


def _after(operator: Operator, record: Names) -> Names:
    return record.exposed() if operator.uses_value and not operator.only_reads else record


def _parameters(*, changes: bool) -> Names:
    return Names(old="old" if changes else None)


def _stamp_ahead(
    stamper: Callable[[Message, object, object], int], keys: Codec, values: Codec, message: Message
) -> int:
    try:
        return stamper(message, keys.decode(message.key()), values.decode(message.value()))
    except Exception:
        return UNKNOWN  # so that it is taken as soon as it is first, and fails where failures are handled
