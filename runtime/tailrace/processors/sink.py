"""Where records leave a sub-topology: for a user's topic, or for one of the application's own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeAlias

from tailrace.errors import ProcessingError
from tailrace.partitioner import partition_of
from tailrace.processors.code import Code, Names, Next
from tailrace.processors.context import ANY_PARTITION, Forward, Produce
from tailrace.processors.counting_ahead import Tallies
from tailrace.processors.operator import InlineOperator
from tailrace.processors.ordered_output import RECORD_OVERHEAD, OrderedOutput, TracedOutput
from tailrace.processors.own_headers import WEIGHT, without
from tailrace.processors.step import Step
from tailrace.processors.turn import LARGE
from tailrace.processors.untouched_keys import untouched_key
from tailrace.serdes.base import Serde
from tailrace.serdes.codec import Codec
from tailrace.serdes.losses import is_plain
from tailrace.serdes.originals import as_it_came, may_be_untyped_json, untyped_json
from tailrace.serdes.windowed_keys import WindowedSerde

Partitioner: TypeAlias = Callable[[Any, Any, int], int | Iterable[int] | None]
"""From a key, a value and the partition count to a partition; to several or none; or to `None` for the default."""

_KEY_MAKER = "the step that makes it"


@dataclass
class Sink(InlineOperator):
    """The `topic` of an `internal` sink lacks the application's prefix."""

    topic: str | Callable[[Any, Any], str]
    key: Serde[Any]
    value: Serde[Any]
    partitioner: Partitioner | None = None
    internal: bool = False
    keeps_null_keys: bool = True
    maker: str | None = None
    """The step that made its values, if the topology goes on with them after the topic."""
    keeps_key: bool = False
    """Whether no step has replaced the key of the record in hand, so that its bytes can go as they came."""
    copies: bool = False
    """Whether it stands right behind its source, and writes the very bytes that were read."""

    def __post_init__(self) -> None:
        self.sees_each_update = self.uses_value = callable(self.topic) or self.partitioner is not None

    def prepare(self, step: Step) -> Tallies | None:
        return Tallies(step, *self._target(step, str(self.topic))) if step.traits.folds else None

    def inline(self, step: Step, code: Code, record: Names, forward: Next) -> None:
        if self.keeps_null_keys or step.traits.keeps_null_keys:
            self._write(step, code, record)
            return
        with code.block(f"if {record.key} is None"):
            code.line(f"{code.constant('drop', step.drop)}('null_key')")
        with code.block("else"):
            if step.traits.folds:
                step.prepared.count(code, record, partial(self._encode_key, step, code, record))
            else:
                self._write(step, code, record)

    def sender(self, step: Step) -> Forward:
        """The sink as a function, for a step that writes to a topic by itself."""
        code = Code(step, str(Names()))
        self._write(step, code, code.take_original(Names()).exposed() if may_be_untyped_json(self.value) else Names())
        return code.build()

    def _checks_keys(self, step: Step) -> bool:
        """Whether a function behind the topic would see it if a key came back as another type."""
        return self.maker is not None and step.traits.lends_key

    def _encode_key(self, step: Step, code: Code, record: Names, keys: Codec) -> str:
        if self.keeps_key:
            return code.assign("key_bytes", f"{code.constant('key', untouched_key(step, keys))}({record.key})")
        key = code.encode_key(keys, record)
        if self._checks_keys(step):
            code.check_types(keys, record.key, key, _KEY_MAKER)
        return key

    def _write(self, step: Step, code: Code, record: Names) -> None:
        with code.writing(step, "production"):
            is_windowed = isinstance(self.key, WindowedSerde) and not self.copies
            if isinstance(self.topic, str) and self.partitioner is None and not is_windowed:
                topic, keys, values = self._target(step, self.topic)
                if self.copies:
                    key, value = (code.assign("raw", f"in_hand.message.{half}()") for half in ("key", "value"))
                else:
                    key, value = self._encode_key(step, code, record, keys), code.encode_value(values, record)
                partition = self._partition(step, code, record, topic)
                if self.maker is not None and step.traits.lends_value:
                    code.check_types(values, record.value, value, self.maker)
                produce = code.constant("produce", self._producer(step))
                timestamp = f"{record.timestamp} or {step.context.epoch_stand_in}"
                headers = "in_hand.headers"
                if step.traits.feeds_weights:
                    headers = code.headers_without(headers, WEIGHT)
                if (ordered := step.context.ordered_outputs.get(topic)) is not None:
                    headers = _put_in_order(ordered, code, headers, timestamp, key, value)
                code.line(f"{produce}({topic!r}, {value}, {key}, {partition}, None, None, {timestamp}, {headers})")
                code.line(f"{code.constant('sent', step.context.counter(topic, step.name))}[0] += 1")
                with code.block(f"if {value} and len({value}) > {LARGE}"):
                    code.line(f"{code.constant('spend', step.context.turn.spend)}(len({value}))")
            else:
                code.line(f"{code.constant('route', self._router(step))}({record}, {code.original_data(record)})")
            code.note_effect()

    def _partition(self, step: Step, code: Code, record: Names, topic: str) -> str:
        if (place := step.application.placer(topic)) is None:
            return str(ANY_PARTITION)
        home = f"{code.constant('place', place)}({record.key}, {step.context.output.partitions(topic)})"
        return code.assign("partition", f"{ANY_PARTITION} if {record.key} is None else {home}")

    def _producer(self, step: Step) -> Produce:
        return step.context.output.log if self.internal else step.context.output.produce

    def _target(self, step: Step, name: str) -> tuple[str, Codec, Codec]:
        application = step.application
        topic = application.internal_topic(name) if self.internal else name
        place = f"for topic {topic}"
        return (
            topic,
            application.codec(self.key, topic, is_key=True, place=place),
            application.codec(self.value, topic, is_key=False, place=place),
        )

    def _router(self, step: Step) -> Forward:
        context, output = step.context, step.context.output
        produce, in_hand = self._producer(step), context.in_hand
        feeds_weights = step.traits.feeds_weights
        fixed = self.topic if isinstance(self.topic, str) else None
        choose_topic = None if isinstance(self.topic, str) else self.topic
        partitioner = None if self.partitioner is None else self.partitioner
        maker, checks_keys = self.maker if step.traits.lends_value else None, self._checks_keys(step)

        @cache
        def target(name: str) -> tuple[str, Codec, Codec, list[int], bool, Callable[[Any], bytes | None]]:
            topic, keys, values = self._target(step, name)
            encode_key = untouched_key(step, keys) if self.keeps_key else keys.encode
            return (
                topic,
                keys,
                values,
                context.counter(topic, step.name),
                untyped_json(values.serde) is not None,
                encode_key,
            )

        place = step.application.placer(self._target(step, str(fixed))[0]) if self.internal else None

        def route(key: Any, value: Any, timestamp: int, original: bytes | None) -> None:
            name = fixed if choose_topic is None else choose_topic(key, value)
            if not isinstance(name, str):
                raise ProcessingError(f"expected the name of a topic, but the function gave {type(name).__name__}")
            topic, keys, values, sent, is_untyped, encode_key = target(name)
            key_bytes, value_bytes = encode_key(key), values.encode(value)
            if is_untyped and original is not None and value_bytes is not None:
                value_bytes = as_it_came(value_bytes, original)
            if checks_keys and keys.loose and not is_plain(key):
                keys.check_types(key, keys.decode(key_bytes), _KEY_MAKER)
            if maker is not None and values.loose and not is_plain(value):
                values.check_types(value, values.decode(value_bytes), maker)
            partitions: Sequence[int] = (ANY_PARTITION,)
            chosen = None if partitioner is None else partitioner(key, value, output.partitions(topic))
            if chosen is not None:
                partitions = _checked(chosen, topic, output.partitions(topic))
            elif key is not None and place is not None:
                partitions = (place(key, output.partitions(topic)),)
            elif key_bytes is not None and isinstance(keys.serde, WindowedSerde):
                # All the windows of one key stay together, as in Java.
                partitions = (partition_of(key_bytes[: -keys.serde.suffix_bytes], output.partitions(topic)),)
            timestamp = timestamp or context.epoch_stand_in
            headers = without(in_hand.headers, WEIGHT) if feeds_weights and in_hand.headers else in_hand.headers
            if (ordered := context.ordered_outputs.get(topic)) is not None:
                ordered.time = max(ordered.time, in_hand.sort_time)
                headers = ordered.headers_for(headers, timestamp, context.clocks.limit)
                ordered.size += (len(key_bytes or b"") + len(value_bytes or b"") + RECORD_OVERHEAD) * len(partitions)
            for partition in partitions:
                produce(topic, value_bytes, key_bytes, partition, None, None, timestamp, headers)
                sent[0] += 1
                if value_bytes and len(value_bytes) > LARGE:
                    context.turn.spend(len(value_bytes))

        return route


def _put_in_order(ordered: OrderedOutput, code: Code, headers: str, timestamp: str, key: str, value: str) -> str:
    """Writes the code that gives a record its sort time and counts its size. Returns the variable with its headers."""
    output, headers = code.constant("ordered", ordered), code.assign("headers", headers)
    with code.block(f"if in_hand.sort_time > {output}.time"):
        code.line(f"{output}.time = in_hand.sort_time")
    needs_header = "True" if isinstance(ordered, TracedOutput) else f"{headers} or {output}.time != ({timestamp})"
    with code.block(f"if {needs_header}"):
        code.line(f"{headers} = {output}.headers_for({headers}, {timestamp}, clocks.limit)")
    code.line(f"{output}.size += len({key} or b'') + len({value} or b'') + {RECORD_OVERHEAD}")
    return headers


def _checked(chosen: int | Iterable[int], topic: str, count: int) -> list[int]:
    partitions = list(chosen) if isinstance(chosen, Iterable) else [chosen]
    for partition in partitions:
        if not isinstance(partition, int) or not 0 <= partition < count:
            # Its choice is not quoted, since it is often the record's own key or id.
            what = "a number out of range" if isinstance(partition, int) else f"a {type(partition).__name__}"
            raise ProcessingError(f"the partitioner chose {what}, but {topic} has partitions 0 to {count - 1}")
    return sorted(set(partitions))
