"""Compare stored rows with the type that would read them, wherever the lock does not say what wrote them.

That is inside a value that was untyped, and below the top level of a lock that has no outlines.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from tailrace.serdes.evolution import Changes, reader_of
from tailrace.serdes.outlines import ANY, Outline, Part, Types, path_to


def changes_in(rows: Iterable[Any], old: Outline, new: Outline) -> Changes:
    """A field is dropped if any row has it and `new` does not read it, and added if `new` has it and no row does."""
    dropped: dict[str, None] = {}
    wanted: dict[tuple[str, str], str] = {}
    filled: set[tuple[str, str]] = set()
    pending: list[tuple[Any, Types, Types, str]] = [(row, old.root, new.root, "") for row in rows]
    while pending:
        value, before, after, path = pending.pop()
        if (name := _best_fit(value, new, after)) is None:
            continue
        reader, writer = new.part(name), old.part(_best_fit(value, old, before) or "any")
        # Where the lock has the writer's fields, any others came with an input record and were never read.
        is_compared = reader.kind in ("object", "tuple") and writer.kind not in ("object", "tuple")
        for key, item in _entries(value):
            was = writer.fields[key].types if key in writer.fields else writer.items
            if reader.kind in ("map", "array"):
                pending.append((item, was, reader.items, f"{path}[]"))
            elif (field := reader_of(key, reader)) is not None:
                filled.add((name, field))
                if is_compared or key in writer.fields:
                    place = path_to(path, reader.fields[field].label or field)
                    pending.append((item, was, reader.fields[field].types, place))
            elif is_compared:
                dropped[path_to(path, key if _is_a_name(key, writer, new) else "[...]")] = None
        if is_compared:
            for key, each in reader.fields.items():
                wanted.setdefault((name, key), path_to(path, each.label or key))
    return Changes(dropped=list(dropped), added=[path for field, path in wanted.items() if field not in filled])


def _entries(value: dict[Any, Any] | list[Any]) -> list[tuple[str, Any]]:
    return [(str(key), item) for key, item in (value.items() if isinstance(value, dict) else enumerate(value))]


def _is_a_name(key: str, writer: Part, outline: Outline) -> bool:
    """The keys of a typed map are a record's content, which no message may show."""
    is_content = writer.kind == "map" and writer.items != ANY
    return not is_content and (key.isidentifier() or outline.language == "protobuf")


def _best_fit(value: Any, outline: Outline, types: Types) -> str | None:
    """Which of a union's parts holds this value: the one with its tag, and otherwise with most of its fields."""
    if types == ANY or not isinstance(value, dict | list):
        return None
    kinds = ("object", "map") if isinstance(value, dict) else ("tuple", "array")
    candidates = [name for name in types if outline.part(name).kind in kinds]
    if len(candidates) < 2:
        return next(iter(candidates), None)
    entries = dict(_entries(value))

    def distance(name: str) -> tuple[bool, int]:
        fields = outline.part(name).fields
        other_tag = any(_excludes(outline, fields[key].types, entries[key]) for key in fields.keys() & entries.keys())
        return other_tag, len(fields.keys() ^ entries.keys())

    return min(candidates, key=distance)


def _excludes(outline: Outline, types: Types, value: Any) -> bool:
    parts, text = [outline.part(name) for name in types], json.dumps(value, default=str)
    return bool(parts) and all(part.kind == "enum" and text not in part.fields for part in parts)
