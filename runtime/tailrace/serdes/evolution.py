"""Whether what one type wrote can be read as another, by their outlines.

1. A field may be added if it has a default, and a field may be dropped.
2. Not both in one upgrade, anywhere in the value: that is how a rename or a move looks, and every stored value of the
   old field would give way to the new one's default. An alias for the old name makes the two one field, and
   must then stay, since rows are rewritten only when they change.
3. A type may widen, and an enum may gain values.
4. A key may do none of this where it changes the bytes, since other bytes are another key.
"""

from __future__ import annotations

import json
from collections import deque
from dataclasses import dataclass, field
from typing import Final

from tailrace.serdes.outlines import Field, Outline, Part, Types, path_to

_IN_TEXT: Final = ("datetime", "date", "time", "duration", "uuid", "decimal")
_WIDENINGS: Final = {
    "json": {
        "integer": ("number", "decimal"),
        "number": ("decimal",),
        # Only a sample can tell whether all the text is of a narrower kind.
        "string": _IN_TEXT,
        **dict.fromkeys(_IN_TEXT, ("string",)),
    },
    "avro": {
        "int": ("long", "float", "double"),
        "long": ("float", "double"),
        "float": ("double",),
        "string": ("bytes",),
        "bytes": ("string",),
    },
    "protobuf": {
        "bool": ("int32", "int64", "uint32", "uint64"),
        "int32": ("int64", "enum"),
        "uint32": ("uint64", "int64"),
        "sint32": ("sint64",),
        "enum": ("int32", "int64"),
        "string": ("bytes",),
        "bytes": ("string",),
    },
}
_IN_JSON: Final = {"map": "object", "tuple": "array"}
_JSON_KINDS: Final = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


@dataclass
class Changes:
    misread: list[str] = field(default_factory=list)
    """Why stored rows would be read wrongly, with no error."""
    unreadable: list[str] = field(default_factory=list)
    """Why reading them would raise an error."""
    dropped: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    """This and `dropped` hold the paths of fields."""

    def __add__(self, other: Changes) -> Changes:
        return Changes(
            self.misread + other.misread,
            self.unreadable + other.unreadable,
            self.dropped + other.dropped,
            self.added + other.added,
        )

    @property
    def objection(self) -> str | None:
        return self.silent_loss or next(iter(self.unreadable), None)

    @property
    def silent_loss(self) -> str | None:
        if self.misread:
            return self.misread[0]
        if not (self.dropped and self.added):
            return None
        pairs = [(gone, new) for gone in self.dropped for new in self.added]
        gone, new = min(pairs, key=lambda pair: pair[0].rpartition(".")[0] != pair[1].rpartition(".")[0])
        return (
            f"field {gone} is gone and field {new} is new, so what is stored would give way to a default. If it is "
            "renamed, store it under the old name or give it that alias; if not, drop the old field in a later upgrade"
        )


def changes_between(old: Outline, new: Outline, *, exactly: bool = False) -> Changes:
    return _Comparison(old, new, exactly).run()


def reader_of(name: str, record: Part) -> str | None:
    """The field of `record` that reads what was written under `name`."""
    if name in record.fields:
        return name
    return next((key for key, each in record.fields.items() if name in each.other_names), None)


def enum_kinds(part: Part) -> set[str]:
    return {_JSON_KINDS.get(type(_parsed(value)), "string") for value in part.fields}


def _parsed(value: str) -> object:
    try:
        return json.loads(value)
    except ValueError:  # a lock is a file that people edit
        return value


class _Comparison:
    def __init__(self, old: Outline, new: Outline, exactly: bool) -> None:
        self._old, self._new, self._exactly = old, new, exactly
        self._found = Changes()
        self._pending = deque([(old.root, new.root, "")])
        self._seen: set[tuple[str, str]] = set()

    def run(self) -> Changes:
        while self._pending:
            self._place(*self._pending.popleft())
        return self._found

    def _place(self, old: Types, new: Types, path: str) -> None:
        """Where either is any type there is nothing to compare, and only a sample of the data can tell."""
        for name in old if new else ():
            written = self._old.part(name)
            readers = [other for other in new if self._may_read(written, self._new.part(other))]
            if not readers:
                before, after = _described(self._old, old), _described(self._new, new)
                self._unfit(f"field {path} goes from {before} to {after}" if path else f"{before} becomes {after}")
                return
            if written.kind == "enum":
                self._enum(written, [self._new.part(other) for other in readers], path)
                continue
            reader = min(readers, key=lambda other: self._distance(written, self._new.part(other)))
            if (name, reader) not in self._seen:
                self._seen.add((name, reader))
                self._descend(written, self._new.part(reader), path)

    def _may_read(self, old: Part, new: Part) -> bool:
        if old.kind == new.kind:
            return True
        language = self._old.language
        if language != "json":
            return new.kind in _WIDENINGS.get(language, {}).get(old.kind, ())
        before, after = (enum_kinds(p) if p.kind == "enum" else {_IN_JSON.get(p.kind, p.kind)} for p in (old, new))
        widened = {wider for kind in before for wider in _WIDENINGS["json"].get(kind, ())}
        if self._exactly:  # as keys, 2 and 2.0 differ
            widened -= {"number"} if "string" in before else {"number", "decimal"}
        return bool(after & (before | widened))

    def _distance(self, old: Part, new: Part) -> tuple[bool, bool, int]:
        """Of a union's members, the one that reads a record has its name or tag, and otherwise most of its fields."""
        other_name = bool(old.names) and old.names[0] not in new.names
        other_tag = any(
            (before := _tags(self._old, each)) and (after := _tags(self._new, new.fields[name])) and not before & after
            for name, each in old.fields.items()
            if name in new.fields
        )
        return other_name or other_tag, old.kind != new.kind, len(old.fields.keys() ^ new.fields.keys())

    def _descend(self, old: Part, new: Part, path: str) -> None:
        # A store of one Protobuf message goes by field number alone.
        goes_by_name = self._old.language != "protobuf" or len(self._old.root) + len(self._new.root) > 2
        if goes_by_name and old.names and new.names and old.names[0] not in new.names:
            self._unfit(f"{old.names[0]} is renamed to {new.names[0]}, with no alias for its old name")
        if new.kind in ("map", "array"):
            self._pending.append((old.keys, new.keys, f"{path}[key]"))
            self._pending.append((old.items, new.items, f"{path}[]"))
            self._pending.extend((each.types, new.items, path_to(path, name)) for name, each in old.fields.items())
        elif old.kind == new.kind:
            self._record(old, new, path)

    def _record(self, old: Part, new: Part, path: str) -> None:
        self._check_labels(old, new, f"field {path_to(path, '')}")
        read = set()
        for name, before in old.fields.items():
            reader = reader_of(name, new)
            if reader is not None and (reader == name or not self._exactly):
                read.add(reader)
                after = new.fields[reader]
                place = path_to(path, after.label or reader)
                self._pending.append((before.types, after.types, place))
                unread = [alias for alias in before.aliases if reader_of(alias, new) != reader]
                if unread and not after.required:
                    self._misread(f"field {place} loses its alias {unread[0]}, under which older rows may hold it")
            elif self._exactly:
                self._misread(f"field {path_to(path, before.label or name)} is gone")
            elif new.closed:
                self._unfit(f"field {path_to(path, before.label or name)} is gone, and unknown fields are refused")
            else:
                self._found.dropped.append(path_to(path, before.label or name))
        for name, after in new.fields.items():
            if name in read:
                continue
            place = path_to(path, after.label or name)
            if self._exactly:
                self._misread(f"field {place} is new")
            elif after.required:
                self._unfit(f"field {place} is new and has no default")
            else:
                self._found.added.append(place)

    def _enum(self, old: Part, readers: list[Part], path: str) -> None:
        if any(reader.kind != "enum" for reader in readers):
            return
        new = Part("enum", {value: member for reader in readers for value, member in reader.fields.items()})
        place = f"field {path}" if path else "the enum"
        self._check_labels(old, new, f"in {place}, ")
        gone = [each.label or value for value, each in old.fields.items() if value not in new.fields]
        if gone and all(reader.closed for reader in readers):
            self._unfit(f"{place} can no longer be {gone[0]}")

    def _check_labels(self, old: Part, new: Part, prefix: str) -> None:
        """Where the bytes hold a number in place of a name, the name may change but not the number that it has."""
        places = {each.label: name for name, each in new.fields.items() if each.label is not None}
        for name, each in old.fields.items():
            if each.label is not None and places.get(each.label, name) != name:
                self._misread(f"{prefix}{each.label} was stored as {name}, and would be read from {places[each.label]}")

    def _misread(self, reason: str) -> None:
        self._found.misread.append(reason)

    def _unfit(self, reason: str) -> None:
        """Protobuf raises no error for a field that does not fit: it cuts it short, or leaves it at its default."""
        (self._found.misread if self._old.language == "protobuf" else self._found.unreadable).append(reason)


def _tags(outline: Outline, field: Field) -> set[str]:
    parts = [outline.part(name) for name in field.types]
    return {value for part in parts for value in part.fields} if all(part.kind == "enum" for part in parts) else set()


def _described(outline: Outline, types: Types) -> str:
    kinds = {outline.part(name).kind for name in types}
    return " or ".join(sorted({_IN_JSON.get(kind, kind) for kind in kinds} if outline.language == "json" else kinds))
