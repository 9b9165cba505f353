"""The store in which a foreign-key join notes which left rows refer to each right row."""

from __future__ import annotations

import struct

from tailrace.serdes.codec import Codec
from tailrace.state.layout import Layout

_SIZE = struct.Struct(">i")


class SubscriptionLayout(Layout):
    """Keyed by the foreign key and then the primary key. The store's key serde is that of the former."""

    kind = "join_subscriptions"
    shortest_key = _SIZE.size
    keeps_time = False

    @staticmethod
    def prefix(foreign_key: bytes) -> bytes:
        return _SIZE.pack(len(foreign_key)) + foreign_key

    def decode_changelog(self, keys: Codec, values: Codec, key: bytes, value: bytes | None) -> tuple[object, object]:
        return keys.decode(key[_SIZE.size :][: int.from_bytes(key[: _SIZE.size])]), value
