"""What a serde's bytes look like, in enough detail to tell whether another serde can read them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tailrace.serdes.base import Serde, format_of
from tailrace.serdes.evolution import Changes, changes_between
from tailrace.serdes.outlines import Field, Outline, Part, Parts, Types
from tailrace.serdes.stored_fields import changes_in


class Shape(Struct, frozen=True, omit_defaults=True):
    """For typed JSON, `types` has the JSON types of the whole, and `fields` those of its top-level fields."""

    format: str
    types: tuple[str, ...] = ()
    fields: dict[str, tuple[str, ...]] = {}
    required: tuple[str, ...] = ()
    outlines: tuple[Outline, ...] = ()
    """Every depth: that of the schema that reads the bytes, of the type that they become, or of both in that order."""

    @property
    def summary(self) -> Shape:
        """What the fingerprint covers, which must stay the same for an unchanged topology in every release."""
        return replace(self, outlines=())

    def outline(self, language: str) -> Outline | None:
        return next((outline for outline in self.outlines if outline.language == language), None)


class Shaped(ABC):
    """A serde that knows the structure of its bytes. One that does not is compared by its `format` alone."""

    @abstractmethod
    def shape(self) -> Shape: ...

    @abstractmethod
    def as_written(self, data: bytes) -> list[Any]:
        """Each value in `data` as dicts and lists, with the fields that its writer gave it and no others."""


def shape_of(serde: Serde[Any]) -> Shape:
    return serde.shape() if isinstance(serde, Shaped) else Shape(format_of(serde))


def as_written(serde: Serde[Any], data: bytes) -> list[Any]:
    return serde.as_written(data) if isinstance(serde, Shaped) else []


def changes(old: Shape, new: Shape, *, exactly: bool = False) -> Changes:
    """What `new` would make of what `old` wrote. Keys must match `exactly`, as other bytes are another key."""
    if old.format != new.format:
        return Changes(misread=[f"{old.format} becomes {new.format}"])
    for after in new.outlines:
        if (before := old.outline(after.language)) is None:
            break
        # An alias in a schema also renames the field for the type behind it, so the first change is the one to judge.
        if before != after:
            return changes_between(before, after, exactly=exactly)
    else:
        if new.outlines:
            return Changes()
    return changes_between(_top_level(old), _top_level(new), exactly=exactly)


def sampled_changes(old: Shape, new: Shape, rows: Iterable[Any]) -> Changes:
    """What `rows`, as written, add to `changes`."""
    if not new.outlines or old.outlines == new.outlines:
        return Changes()
    after = new.outlines[0]
    return changes_in(rows, old.outline(after.language) or _top_level(old), after)


def is_unchecked(old: Shape, new: Shape) -> bool:
    """Whether `new` has fields of which `old` says nothing, so that only stored rows can tell if they fit."""
    if old.outlines or not new.outlines:
        return False
    outline = new.outlines[0]
    records = {name for name, part in outline.parts.items() if part.kind == "object"}
    return bool(records - set(outline.root if old.fields else ()))


def _top_level(shape: Shape) -> Outline:
    """The summary as an outline, with what the full outline knows of how the top-level fields are read."""
    parts = Parts()

    def drawn(types: Types) -> Types:
        return tuple(parts.add(Part("map"))[0] if name == "object" else name for name in types)

    if not shape.fields:
        return Outline("json", drawn(shape.types), parts.drawn)
    full = shape.outline("json")
    record = full.part(full.root[0]) if full is not None and full.root else Part("object")
    # The summary has a field under the first name by which it is read, which need not be the one that is written.
    groups = [(key, *field.other_names) for key, field in record.fields.items()]
    names = {name: group for group in groups for name in group}
    fields = {
        name: Field(drawn(types), name in shape.required, names.get(name, ())) for name, types in shape.fields.items()
    }
    return Outline("json", parts.add(Part("object", fields, closed=record.closed)), parts.drawn)
