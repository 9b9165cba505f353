"""Why a value does not come back equal from its serde, told by the field and never by its content."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Mapping
from datetime import datetime, time
from typing import Any

from tailrace.serdes.base import Serde, format_of
from tailrace.serdes.losses import fields_of
from tailrace.serdes.outlines import field_names
from tailrace.serdes.shapes import shape_of

_BRANCH = "-type"


def why_unequal(value: Any, copy: Any, serde: Serde[Any]) -> str | None:
    """`None` if they differ only in that Avro's copy tells the branches of its unions."""
    found = _first_difference(value, copy, "", field_names(shape_of(serde).outlines))
    if found is None:
        return None
    path, before, after = found
    what = f"field {path.removeprefix('.')}" if path else f"this {type(before).__name__}"
    if before is _MISSING:
        return f"it lacks {what}, and comes back with its default. Give it that field"
    if after is _MISSING:
        return f"{what} is not kept. Leave it out, or pass a value= that has it"
    if isinstance(before, float) and isinstance(after, float) and format_of(serde) in ("avro", "Float"):
        return f"{what} is rounded to a float of 32 bits. Store it as a double"
    if isinstance(before, datetime) and isinstance(after, datetime):
        if (before.tzinfo is None) != (after.tzinfo is None):
            return f"{what} comes back {'with a' if before.tzinfo is None else 'without its'} time zone. Store it so"
        if before.microsecond == after.microsecond:
            return f"{what} has a time zone or an offset that cannot be kept. Use a zoneinfo.ZoneInfo, or UTC"
    if type(before) is type(after) and isinstance(before, datetime | time) and before.microsecond != after.microsecond:
        return f"{what} is cut to milliseconds. Round it first, or store it in microseconds"
    if type(before) is not type(after):
        change = f"{what} is a {type(before).__name__} and" if path else what
        return f"{change} comes back as a {type(after).__name__}. Pass value= with its exact type"
    return f"{what} changes on the way. Pass a value= that keeps it"


_MISSING = object()


def _first_difference(value: Any, copy: Any, path: str, names: Collection[str]) -> tuple[str, Any, Any] | None:
    try:
        if value is copy or value == copy:
            return None
    except ValueError:  # arrays compare element by element
        return path, value, copy
    pairs: list[tuple[str, Any, Any]]
    if isinstance(value, Mapping) and isinstance(copy, Mapping):
        pairs = [
            (f".{key}" if key in names else "[...]", value.get(key, _MISSING), copy.get(key, _MISSING))
            for key in {**value, **copy}
            if key != _BRANCH or not any(isinstance(each.get(key), str) for each in (copy, value))
        ]
    elif type(value) is not type(copy):
        return path, value, copy
    elif isinstance(value, list | tuple | deque) and len(value) == len(copy):
        pairs = [(f"[{place}]", *pair) for place, pair in enumerate(zip(value, copy, strict=True))]
    elif (parts := fields_of(value)) is not None and parts != (twins := fields_of(copy) or {}):
        pairs = [(f".{name}", part, twins.get(name, _MISSING)) for name, part in parts.items()]
    else:
        return path, value, copy
    found = (_first_difference(before, after, path + step, names) for step, before, after in pairs)
    return next(filter(None, found), None)
