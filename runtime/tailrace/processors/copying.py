"""A copy of a value for a step that keeps it while another may change it."""

from __future__ import annotations

import copy
from dataclasses import is_dataclass
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from tailrace.serdes.codec import IMMUTABLE


def private_copy(value: Any) -> Any:
    """As `copy.deepcopy`, and many times quicker for plain data and flat records."""
    kind = type(value)
    if kind in IMMUTABLE:
        return value
    if kind is dict:
        return {key: item if type(item) in IMMUTABLE else private_copy(item) for key, item in value.items()}
    if kind is list or kind is tuple:
        return kind([item if type(item) in IMMUTABLE else private_copy(item) for item in value])
    if isinstance(value, Struct) and IMMUTABLE.issuperset(map(type, astuple(value))):
        return copy.copy(value)
    if is_dataclass(kind) and hasattr(value, "__dict__"):
        twin = object.__new__(kind)
        vars(twin).update(private_copy(vars(value)))
        return twin
    return copy.deepcopy(value)
