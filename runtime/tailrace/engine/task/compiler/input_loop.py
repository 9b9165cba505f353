"""The loop over one input's messages: it makes a record of each, moves time on, and runs the steps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

from tailrace.engine.task.compiler.input_times import LatestTime, SortTime
from tailrace.engine.task.compiler.wiring import TaskWiring
from tailrace.engine.task.partition_group import RecordQueue
from tailrace.engine.task.timekeeper import Timekeeper
from tailrace.processors.code import Code, Names, Original
from tailrace.processors.context import Event
from tailrace.processors.in_hand import Message
from tailrace.processors.own_headers import ORDER
from tailrace.serdes.codec import Codec
from tailrace.serdes.originals import read_connect, untyped_json
from tailrace.times import UNKNOWN
from tailrace.topology.graph import reach
from tailrace.topology.timing import allowance_ms, believed_leap_ms


class InputLoop:
    """In its code, `message`, `headers` and `timestamp` are those of the record in hand."""

    def __init__(self, wiring: TaskWiring, queue: RecordQueue, timekeeper: Timekeeper | None) -> None:
        self._wiring, self._context, self._queue, self._timekeeper = wiring, wiring.context, queue, timekeeper
        node, source = wiring.subtopology.source_node(queue.topic), wiring.subtopology.source(queue.topic)
        assert node is not None
        self._node, self._source, self._step = node, source, wiring.steps[node]
        self._keys, self._values = wiring.blueprint.codec_pair(
            source.key, source.value, source.copy_of or queue.topic, f"from topic {queue.topic}"
        )
        self._stamper = source.stamper(self._step)
        self._deferral = self._find_deferral()
        self._code = Code(self._step, "messages", harmless=True)

    def connect(self) -> None:
        if self._stamper is not None:
            self._queue.stamp = partial(_stamp_ahead, self._stamper, self._keys, self._values)
        if self._source.internal:
            self._context.in_hand.repartitions.add(self._queue.topic)
        self._write()
        self._queue.read = self._code.build()

    def _write(self) -> None:
        code, latest, sort_time = self._code, self._latest_time(), self._sort_time()
        code.line(f"in_hand.topic = {self._queue.topic!r}")
        latest.before_loop()
        if sort_time is not None:
            sort_time.before_loop()
        with code.block("try"), code.block("for message in messages"):
            self._take_in_hand()
            record = self._decode()
            self._stamp(record)
            time = latest.of_record()
            if sort_time is not None:
                sort_time.before_record(time)
            self._run_steps(record, time)
            if self._deferral != "carries time" or self._timekeeper is not None:
                latest.after_record(time)
            if sort_time is not None:
                sort_time.after_record()
        with code.block("finally"):
            latest.after_loop()
            if sort_time is not None:
                sort_time.after_loop()

    def _take_in_hand(self) -> None:
        code = self._code
        code.line("in_hand.message = message")
        code.line("in_hand.headers = headers = message.headers()")
        if self._source.internal:
            with code.block(f"if headers and headers[-1][0] == {ORDER!r}"):
                code.line("in_hand.headers = headers[:-1] or None")

    def _decode(self) -> Names:
        code, form = self._code, untyped_json(self._values.serde)
        with code.writing(self._step, "deserialization"):
            key_bytes, value_bytes = code.assign("raw", "message.key()"), code.assign("raw", "message.value()")
            key = code.decode(self._keys, key_bytes, "key")
            if form == "connect":
                value, read = code.variable("value"), code.constant("read", partial(read_connect, self._values))
                code.line(f"{value}, {value_bytes} = {read}({value_bytes})")
            else:
                value = code.decode(self._values, value_bytes, "value")
        record = Names(key, value, encoded_key=(key_bytes, self._keys))
        if form is None:
            return record
        record = replace(record, original=Original(value, value_bytes))
        # Bytes with a schema's id are never written as they are, and `timestamp=` is given the value.
        return record.exposed() if form == "framed" or callable(self._source.timestamp) else record

    def _stamp(self, record: Names) -> None:
        code = self._code
        if self._stamper is None:
            code.line("timestamp = message.timestamp()[1]")
        else:
            code.line(f"timestamp = {code.constant('stamp', self._stamper)}(message, {record.key}, {record.value})")
        with code.block("if timestamp < 0"):
            if callable(self._source.timestamp):  # as in Java, it drops a record by taking its timestamp away
                with code.block(f"if timestamp == {UNKNOWN} and message.timestamp()[1] >= 0"):
                    code.line(f"{code.constant('drop', self._step.drop)}('bad_timestamp')")
                    code.line("continue")
            code.line(f"timestamp = {UNKNOWN}")  # Kafka's mark for a record that has none

    def _run_steps(self, record: Names, time: str) -> None:
        """`time` is the variable that says how far the record moves the clocks."""
        code, hooks = self._code, self._context.hooks
        if self._deferral == "carries time":  # the deferring step moves stream time, and calls the hooks
            self._wiring.inline_children(self._step, code, record)
            return
        is_preloaded = self._queue.topic in self._context.clocks.preloaded
        if (hooks["before_record"] or hooks["after_record"]) and not is_preloaded:
            with code.block(f"if {time} > clocks.stream_time"):
                code.line(f"clocks.stream_time = {time}")
        self._call_hooks("before_record")
        self._wiring.inline_children(self._step, code, record)
        if self._deferral == "in step":
            code.line("context.drain()")
        self._call_hooks("after_record")

    def _call_hooks(self, event: Event) -> None:
        for hook in self._context.hooks[event]:
            self._code.note_effect()
            self._code.line(f"{self._code.constant(event, hook.call)}()")

    def _find_deferral(self) -> Literal["carries time", "in step"] | None:
        """Whether a deferring step moves stream time as its results come in, or is waited for after each record."""
        steps, structure = self._wiring.steps, self._wiring.blueprint.structure
        prompt = reach([self._node], lambda node: () if steps[node].traits.carries_time else structure.children[node])
        carried = any(steps[node].traits.carries_time for node in prompt)
        # State beside a deferring step, or a merge after it, would see how far its results lag, so then none may.
        in_step = structure.rejoins_after_deferring(self._node)
        in_step |= carried and not all(node.operator.stateless for node in prompt)
        return "in step" if in_step else "carries time" if carried else None

    def _latest_time(self) -> LatestTime:
        queue, blueprint = self._queue, self._wiring.blueprint
        if self._timekeeper is None:
            return LatestTime(self._code, queue, None)
        # Where a deferring step moves stream time, the input's own is kept apart, as it runs ahead of the results.
        clock = self._context.clocks.named(f"{queue.topic} time") if self._deferral == "carries time" else queue
        allowance = allowance_ms(blueprint, [self._node])
        leap = believed_leap_ms(blueprint, self._wiring.subtopology, self._node)
        witnessed = not self._source.internal and self._source.timestamp not in ("ingestion", "processing")
        return LatestTime(self._code, clock, self._timekeeper.watch(queue, clock, allowance, leap, witnessed=witnessed))

    def _sort_time(self) -> SortTime | None:
        if not self._context.ordered_outputs:
            return None
        return SortTime(self._code, self._queue, is_repartition=self._source.internal)


def _stamp_ahead(
    stamper: Callable[[Message, object, object], int], keys: Codec, values: Codec, message: Message
) -> int:
    try:
        return stamper(message, keys.decode(message.key()), values.decode(message.value()))
    except Exception:
        return UNKNOWN  # so that it is taken as soon as it is first, and fails where failures are handled
