"""How a result that time released, and that failed, is put in its dead letter and later goes on from its own step."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tailrace.letters import Stored
from tailrace.records import Windowed
from tailrace.serdes.codec import Codec

_LARGEST_COPY = 256 << 10  # with any more, the letter could be too large for Kafka, and would park its task


@dataclass(frozen=True)
class Reentry:
    """A step declares one for each kind of result that it can give again."""

    step: str
    kind: str
    store: str
    """By which a replay finds the step, since a fix may change the names that are generated for steps."""
    keys: Codec
    values: Codec | None
    give: Callable[[Any, Any, int], object]
    """Takes the key, the value and the timestamp."""
    is_windowed: bool = False

    def pack(self, key: Any, value: Any, letters_value: bytes | None) -> Stored | None:
        key, window = (key.key, (key.start, key.end)) if self.is_windowed else (key, None)
        data = None if self.values is None else self.values.encode(value)
        if data is not None and data == letters_value:
            return Stored(self.store, self.keys.encode_present(key), window, is_letters_value=True)
        if data is not None and len(data) + len(letters_value or b"") > _LARGEST_COPY:
            return None
        return Stored(self.store, self.keys.encode_present(key), window, data)

    def enter(self, stored: Stored, letters_value: bytes | None, timestamp: int) -> None:
        key, data = self.keys.decode(stored.key), letters_value if stored.is_letters_value else stored.value
        value = None if self.values is None else self.values.decode(data)
        self.give(key if stored.window is None else Windowed(key, *stored.window), value, timestamp)
