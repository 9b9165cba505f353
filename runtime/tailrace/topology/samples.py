"""What a sample of an internal topic's records says about new code, where the locks cannot."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from tailrace.errors import SerdeError
from tailrace.serdes.base import SerdeContext
from tailrace.serdes.codec import Codec
from tailrace.serdes.shapes import Shape, as_written, changes, is_unchecked, sampled_changes
from tailrace.state.schema import StoreSchema
from tailrace.topology.blueprint import Blueprint
from tailrace.topology.lock import Lock, RepartitionLock, StoreLock


class _Witness:
    """A serde that reads as `codec` does and, if its shape has changed, keeps each value as it was written."""

    def __init__(self, codec: Codec, old: Shape, new: Shape) -> None:
        self.old, self.new = old, new
        self.rows: list[Any] = []
        self.data: list[bytes] = []
        self._serde = codec.serde

    def serialize(self, obj: Any) -> bytes:
        return self._serde.serialize(obj)

    def deserialize(self, data: bytes) -> Any:
        obj = self._serde.deserialize(data)
        if self.new.outlines and self.new != self.old:
            self.data.append(data)
            self.rows += as_written(self._serde, data)
        return obj

    def writes_the_same(self) -> bool:
        """Whether each one, read and written again, has the fields and values that it had."""
        serde = self._serde
        again = (serde.serialize(serde.deserialize(data)) for data in self.data)
        return [row for data in again for row in as_written(serde, data)] == self.rows


Reader = Callable[[Codec, Codec, bytes | None, bytes], object]


class Sample:
    """`read` takes a record apart, and passes the user's key and value within it to the codecs that it is given."""

    def __init__(
        self,
        name: str,
        codecs: tuple[Codec, Codec],
        old: StoreLock | RepartitionLock,
        new: StoreLock | RepartitionLock,
        read: Reader,
    ) -> None:
        self.name = name
        self._keys, self._values = _Witness(codecs[0], old.key, new.key), _Witness(codecs[1], old.value, new.value)
        keys = Codec(self._keys, SerdeContext("", is_key=True), f"of {name}")
        values = Codec(self._values, SerdeContext("", is_key=False), f"of {name}")
        self._read = partial(read, keys, values)

    def add(self, key: bytes | None, value: bytes) -> None:
        """Raises `SerdeError` if the new code could not read it."""
        self._read(key, value)

    def misreading(self) -> str | None:
        keys, values = self._keys, self._values
        # Only plain JSON is written again: a registry's key has its schema in its format, and writing would register.
        if keys.new.format.partition(" ")[0] == "json" and not keys.writes_the_same():
            found = sampled_changes(keys.old, keys.new, keys.rows)
            fields = [f"field {path} is gone" for path in found.dropped] + [f"field {p} is new" for p in found.added]
            return f"in its keys, {next(iter(fields), 'what is stored would be written as other bytes')}"
        found = changes(values.old, values.new) + sampled_changes(values.old, values.new, values.rows)
        return None if found.silent_loss is None else f"in its values, {found.silent_loss}"


def samples_for(blueprint: Blueprint, old: Lock, new: Lock) -> dict[str, Sample]:
    """By topic: each changelog, and each repartition topic with fields that `old` does not record."""
    samples = {}
    for name, store in blueprint.stores.items():
        if store.changelog is not None and store.subtopology is not None:
            after, codecs = new.stores[name], (store.keys, store.values)
            read = partial(_read_changelog, store)
            samples[store.changelog] = Sample(f"store {name}", codecs, old.stores.get(name, after), after, read)
    for topic, now in new.repartitions.items():
        then, pair = old.repartitions.get(topic, now), blueprint.codecs(topic, prefer="reader")
        if pair is not None and (is_unchecked(then.key, now.key) or is_unchecked(then.value, now.value)):
            samples[topic] = Sample(f"repartition topic {topic}", pair, then, now, _read_repartition)
    return samples


def _read_changelog(store: StoreSchema, keys: Codec, values: Codec, key: bytes | None, value: bytes) -> None:
    replace(store, keys=keys, values=values).decode_changelog(key or b"", value)


def _read_repartition(keys: Codec, values: Codec, key: bytes | None, value: bytes) -> None:
    # A record that cannot be decoded may be one that `on_error` has already dealt with.
    with suppress(SerdeError):
        keys.decode(key)
        values.decode(value)
