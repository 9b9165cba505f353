"""The structure of a key or value at every depth, in terms that all formats share.

An outline is stored in the lock. It is a flat table of parts that refer to each other, so a recursive type is finite,
and it holds no class's name, so renaming a class changes nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TypeAlias

from msgspec import Struct

Types: TypeAlias = tuple[str, ...]
"""What may stand in one place: the names of scalars, such as `integer`, and of parts, such as `#1`. Empty for any."""

ANY: Types = ()


class Field(Struct, frozen=True, omit_defaults=True):
    types: Types = ANY
    required: bool = False
    aliases: tuple[str, ...] = ()
    """Other names under which it is read, and so may have been written."""
    attribute: str | None = None
    """Its name in the code, where that too is read, but another is written."""
    label: str | None = None
    """What the code calls it, where the bytes hold only its position, number or value."""

    @property
    def other_names(self) -> tuple[str, ...]:
        return self.aliases if self.attribute is None else (*self.aliases, self.attribute)


class Part(Struct, frozen=True, omit_defaults=True):
    kind: str
    """`object` and `tuple` have `fields`, and so has `enum`: one for each value, in JSON. `map` and `array` have
    `items`. Any other kind is a scalar."""
    fields: dict[str, Field] = {}
    """By what the bytes call each: a name, a position or a number."""
    items: Types = ANY
    keys: Types = ANY
    closed: bool = False
    """Whether a field or an enum's value that it does not have cannot be read, rather than passed over or kept."""
    names: tuple[str, ...] = ()
    """Its name and then its aliases, in a format whose reader checks the writer's."""


class Outline(Struct, frozen=True, omit_defaults=True):
    language: str
    """Whose scalars it names: `json`, `avro` or `protobuf`."""
    root: Types = ANY
    parts: dict[str, Part] = {}

    def part(self, name: str) -> Part:
        return self.parts.get(name) or Part(name)


class Parts:
    """Collects the parts of an outline as it is drawn."""

    def __init__(self) -> None:
        self.drawn: dict[str, Part] = {}
        self._names: dict[Hashable, str] = {}

    def add(self, part: Part) -> Types:
        return self.once(object(), lambda: part)

    def once(self, identity: Hashable, draw: Callable[[], Part]) -> Types:
        """The part is named before it is drawn, so that it can refer to itself."""
        if identity not in self._names:
            name = self._names[identity] = f"#{len(self._names) + 1}"
            self.drawn[name] = draw()
        return (self._names[identity],)


def either(options: Iterable[Types]) -> Types:
    listed = list(options)
    return tuple(sorted({name for option in listed for name in option})) if all(listed) else ANY


def field_names(outlines: Iterable[Outline]) -> set[str]:
    """The names that a type gives. Any other key of a dict is a record's content."""
    records = (part for outline in outlines for part in outline.parts.values() if part.kind == "object")
    return {name for record in records for name in record.fields}


def scalars_of(outline: Outline) -> set[str]:
    """The scalars that it has at any depth."""
    places = [outline.root]
    for part in outline.parts.values():
        places += (part.keys, part.items, *(field.types for field in part.fields.values()))
    return {name for types in places for name in types if name not in outline.parts}


def path_to(parent: str, field: str) -> str:
    return f"{parent}.{field}" if parent else field
