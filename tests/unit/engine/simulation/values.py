"""The types that a value may have besides a dict. Each has its own way through serdes, copies and caches."""

from dataclasses import dataclass

import msgspec


@dataclass
class Plain:
    n: int
    id: int | None = None
    flaw: str | None = None


@dataclass(frozen=True)
class Frozen:
    n: int
    id: int | None = None
    flaw: str | None = None


class Struct(msgspec.Struct):
    n: int
    id: int | None = None
    flaw: str | None = None


class FrozenStruct(Struct, frozen=True):
    pass


class OwnSerde:
    """A user's, of which the engine can assume nothing."""

    format = "own"

    def serialize(self, value):
        return msgspec.json.encode(value)

    def deserialize(self, data):
        return msgspec.json.decode(data, type=Plain)


TYPES = {"dataclass": Plain, "frozen": Frozen, "struct": Struct, "frozen struct": FrozenStruct, "own serde": Plain}
SERDES = TYPES | {"own serde": OwnSerde()}


def has_fields(value):
    return isinstance(value, dict | Plain | Frozen | Struct)


def field(value, name):
    return value.get(name) if isinstance(value, dict) else getattr(value, name, None)


def with_n(value, n):
    """The same object, changed, unless it is frozen."""
    if isinstance(value, Frozen | FrozenStruct):
        return type(value)(n, value.id, value.flaw)
    if isinstance(value, dict):
        value["n"] = n
    else:
        value.n = n
    return value
