"""The headers that Tailrace writes, each to one kind of repartition topic, as the last of a record's.

Each is taken off again on the way out of its topic. On any other topic the name means nothing.
"""

from __future__ import annotations

from typing import Final

from tailrace.records import Headers

WEIGHT: Final = "tailrace.weight"
"""Before a `count`: how many records this one stands for, in decimal.

It is left out for a single record, so a record's own header of this name is dropped, or it would pass for ours.
"""
KEY: Final = "tailrace.key"
"""Before `deduplicate(by=)`: the record's own key, while it is keyed by its id."""


def without(headers: Headers | None, name: str) -> Headers | None:
    return [header for header in headers or () if header[0] != name] or None
