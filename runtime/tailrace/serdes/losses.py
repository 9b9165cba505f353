"""Finds the part of a value that JSON gives back as something which behaves differently, yet raises no error.

A Decimal comes back as text, to which `+` appends. A Counter comes back as a dict, whose `update` replaces and does not
add. A record that comes back as a dict, or a tuple as a list, has the same parts and is let through.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any, Final, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from tailrace.errors import SerdeError
from tailrace.serdes.typed_json import is_model

SCALARS: Final = frozenset({str, int, float, bool, type(None)})
_all_scalars, _all_text = SCALARS.issuperset, frozenset({str}).issuperset


class LostTypeError(SerdeError):
    """The program lacks a `value=`. No record is to blame, so none is skipped for it."""


class Loss(NamedTuple):
    part: Any
    became: str

    def explain(self, value: Any, option: str = "value") -> str:
        """The rest of a sentence about the value that has this part, up to the place where the option belongs."""
        if isinstance(self.part, deque):
            return "has a deque with a maxlen, which JSON does not keep. Use a list, and cut it as with items[-10:],"
        name = type(self.part).__name__
        change = f"of type {name}, which JSON gives back as {self.became}"
        if self.part is not value:
            return f"holds a value {change}. State as {option}= a type that names it,"
        stated = "defaultdict[str, int], or whatever its defaults are," if name == "defaultdict" else name
        return f"is {change}. State {option}={stated}"


def find_loss(value: Any, copy: Any) -> Loss | None:
    """What `value` has lost in becoming `copy`, if anything."""
    return None if is_plain(value) else _first_loss(value, copy)


def is_plain(value: Any) -> bool:
    """Whether it is made only of JSON's own types and tuples, and so has nothing to lose. It needs no decoding."""
    pending = [value]
    for item in pending:  # not by recursion, as JSON may be nested as deeply as Python's calls
        kind = type(item)
        if kind is dict and _all_text(map(type, item)):
            parts = item.values()
        elif kind is list or kind is tuple:
            parts = item
        elif kind in SCALARS:
            continue
        else:
            return False
        if not _all_scalars(map(type, parts)):
            pending += parts
    return True


def _first_loss(value: Any, copy: Any) -> Loss | None:
    pairs: Iterable[tuple[Any, Any]]
    if isinstance(value, dict):
        has_defaults = hasattr(value, "__missing__")
        if has_defaults and type(copy) is not type(value):
            return Loss(value, f"a plain {type(copy).__name__}")
        if not isinstance(copy, dict):
            return None  # a stated type has made a record of it
        if (key := next((key for key in value if key not in copy and not isinstance(key, str)), None)) is not None:
            return Loss(key, "text, as it is a dict's key")
        pairs = ((item, copy[key]) for key, item in value.items() if key in copy)
    elif isinstance(value, deque) and value.maxlen not in (None, getattr(copy, "maxlen", None)):
        return Loss(value, "a deque with no maxlen")
    elif isinstance(value, set | frozenset) and isinstance(copy, set | frozenset):
        return next((Loss(item, "another type") for item in value - copy), None)
    elif isinstance(value, list | tuple | deque):
        pairs = zip(value, copy, strict=False) if isinstance(copy, list | tuple | deque) else ()
    elif (parts := fields_of(value)) is not None:
        twins = copy if isinstance(copy, dict) else fields_of(copy) or {}
        pairs = ((item, twins[name]) for name, item in parts.items() if name in twins)
    elif type(copy) is type(value) or _stands_in_for(copy, value):
        return None
    else:
        return Loss(value, "text" if isinstance(copy, str) else f"a plain {type(copy).__name__}")
    losses = (_first_loss(item, twin) for item, twin in pairs if type(item) not in SCALARS)
    return next(filter(None, losses), None)


def _stands_in_for(copy: Any, value: Any) -> bool:
    """A plain number does for NumPy's. An enum's member may equal its text too, but is compared with `is`."""
    return type(copy) in SCALARS and copy == value and not isinstance(value, Enum)


def fields_of(record: Any) -> dict[str, Any] | None:
    if isinstance(record, Struct):
        return dict(zip(record.__struct_encode_fields__, astuple(record), strict=True))
    if is_dataclass(record):
        return {field.name: getattr(record, field.name) for field in fields(record)}
    return dict(record) if is_model(type(record)) else None
