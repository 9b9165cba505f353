"""Counts folded before their repartition topic: each key is sent once a commit, weighted by how often it came.

The weight is in a header, and is 1 where that is absent. Only a `count` reads such a topic.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from tailrace.errors import SerdeError
from tailrace.partitioner import partition_of
from tailrace.processors.code import Code, Names
from tailrace.processors.context import ANY_PARTITION
from tailrace.processors.own_headers import WEIGHT
from tailrace.processors.step import Step
from tailrace.records import Headers
from tailrace.serdes.base import format_of
from tailrace.serdes.builtin import String
from tailrace.serdes.codec import Codec
from tailrace.serdes.windowed_keys import WindowedSerde
from tailrace.times import UNKNOWN

Tally: TypeAlias = tuple[int, int, Any, Headers | None]
"""The weight, the latest timestamp, and the last record's value and headers."""


def take_weight(headers: Headers) -> tuple[int, Headers | None]:
    """The weight, and the headers without it."""
    name, weight = headers[-1]
    if name != WEIGHT or weight is None:
        return 1, headers
    if not weight.isdigit():
        raise SerdeError(f"the header {WEIGHT} is not a count: only the application itself may write it")
    return int(weight), headers[:-1] or None


class Tallies:
    """One sink's, within one task."""

    def __init__(self, step: Step, topic: str, keys: Codec, values: Codec) -> None:
        self._step, self._topic, self._keys, self._values = step, topic, keys, values
        # Equal texts have equal bytes, so a text key is encoded once a commit and not once a record.
        self._by_text = keys.native and keys.format == format_of(String)
        self._tallies: dict[Any, Tally] = {}
        step.context.folded.by_step.append(self._tallies)
        flush = self._fuse_flush()
        step.at_flush(lambda: flush(self._tallies))

    def count(self, code: Code, record: Names, encode_key: Callable[[Codec], str]) -> None:
        """Writes the code that counts a record which has a key. `encode_key` writes that for the key's bytes."""
        with code.block(f"if {record.value} is None"):
            code.line(f"{code.constant('drop', self._step.drop)}('null_value')")
        with code.block("else"), code.writing(self._step, "production"):
            key = record.key if self._by_text else encode_key(self._keys)
            if self._by_text:
                with code.block(f"if type({key}) is not str"):
                    code.line(f"{code.constant('check', self._keys.encode)}({key})")
            tallies, now = code.constant("tallies", self._tallies), record.timestamp
            # Popped and put back, so that keys leave in the order of their last updates.
            last = code.assign("tally", f"{tallies}.pop({key}, (0, {UNKNOWN}))")
            latest = f"{now} if {now} > {last}[1] else {last}[1]"
            code.line(f"{tallies}[{key}] = {last}[0] + 1, {latest}, {record.value}, in_hand.headers")
            code.note_effect()

    def absorb(self, other: Tallies) -> None:
        """Takes over the same sink's tallies from another task of the same transaction."""
        tallies = self._tallies
        for key, tally in other._tallies.items():
            last = tallies.pop(key, None)
            tallies[key] = tally if last is None else (last[0] + tally[0], max(last[1], tally[1]), tally[2], tally[3])
        other._tallies.clear()

    def _fuse_flush(self) -> Callable[[dict[Any, Tally]], None]:
        context, topic, keys = self._step.context, self._topic, self._keys
        code = Code(self._step, "tallies")
        code.stage = "production"
        with code.block("for key, (weight, timestamp, value, headers) in tallies.items()"):
            key = code.encode(keys, "key", "key_bytes") if self._by_text else "key"
            value, partition = code.encode(self._values, "value", "value_bytes"), str(ANY_PARTITION)
            headers = code.headers_without("headers", WEIGHT)
            with code.block("if weight > 1"):
                code.line(f"header = {WEIGHT!r}, b'%d' % weight")
                code.line(f"{headers} = [*{headers}, header] if {headers} else [header]")
            if (place := self._step.application.placer(topic)) is not None:
                whole = "key" if self._by_text else code.decode(keys, "key", "key")
                partition = f"{code.constant('place', place)}({whole}, {context.output.partitions(topic)})"
            elif isinstance(keys.serde, WindowedSerde):
                inner, count = f"{key}[:{-keys.serde.suffix_bytes}]", f"context.output.partitions({topic!r})"
                partition = f"{code.constant('partition_of', partition_of)}({inner}, {count})"
            produce, timestamp = (
                code.constant("produce", context.output.log),
                f"timestamp or {context.epoch_stand_in}",
            )
            code.line(f"{produce}({topic!r}, {value}, {key}, {partition}, None, None, {timestamp}, {headers})")
        code.line(f"{code.constant('sent', context.counter(topic, self._step.name))}[0] += len(tallies)")
        code.line("tallies.clear()")
        return code.build()
