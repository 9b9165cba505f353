"""The store in which a foreign-key join notes which left rows refer to each right row."""

from __future__ import annotations

import struct
from typing import Final

from tailrace.serdes.codec import Codec
from tailrace.state.layout import Layout

_SIZE = struct.Struct(">i")
_NO_KEY = _SIZE.pack(-1)
OWED_RANGE: Final = _NO_KEY + b"r"
OWED_VALUE: Final = _NO_KEY + b"v"
"""The keys of two rows that exist while a right row's answers go out in pieces: who has yet to get one, and of what."""


class SubscriptionLayout(Layout):
    """Keyed by the foreign key and then the primary key. The store's key serde is that of the former."""

    kind = "join_subscriptions"
    shortest_key = _SIZE.size
    keeps_time = False

    @staticmethod
    def prefix(foreign_key: bytes) -> bytes:
        return _SIZE.pack(len(foreign_key)) + foreign_key

    def decode_changelog(self, keys: Codec, values: Codec, key: bytes, value: bytes | None) -> tuple[object, object]:
        if key.startswith(_NO_KEY):
            return None, value
        return keys.decode(key[_SIZE.size :][: int.from_bytes(key[: _SIZE.size])]), value
