"""The headers that Tailrace writes, each to one kind of repartition topic, as the last of a record's.

On that topic the name is ours alone: a header of the record's own with that name is dropped on the way in, and ours is
taken off on the way out. On any other topic the name means nothing.
"""

from __future__ import annotations

from typing import Final

from tailrace.records import Headers

WEIGHT: Final = "tailrace.weight"
"""Before a `count`: how many records this one stands for, in decimal. Absent, it stands for itself."""
KEY: Final = "tailrace.key"
"""Before `deduplicate(by=)`: the record's own key, while it is keyed by its id."""


def without(headers: Headers | None, name: str) -> Headers | None:
    return [header for header in headers or () if header[0] != name] or None
