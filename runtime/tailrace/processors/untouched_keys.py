"""A key that no step has replaced leaves in the bytes that it came with, so the output lies as the input does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tailrace.errors import SerdeError
from tailrace.processors.step import Step
from tailrace.serdes.codec import Codec


def untouched_key(step: Step, keys: Codec) -> Callable[[Any], bytes | None]:
    """`keys.encode`, for a key that is that of the record in hand, unless a function has changed it in place."""
    in_hand, has_written = step.context.in_hand, False

    def encode(key: Any) -> bytes | None:
        nonlocal has_written
        if key is None or in_hand.message is None:
            return keys.encode(key)
        if not has_written:  # which registers the topic's schema, for the tools that look for it
            keys.encode(key)
            has_written = True
        data: bytes | None = in_hand.message.key()
        try:
            return data if keys.decode(data) == key else keys.encode(key)
        except SerdeError:  # a serde may be bound otherwise to this topic than to the input
            return keys.encode(key)

    return encode
