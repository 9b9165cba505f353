"""Decimals as JSON numbers, with all their digits, where a library would take them through a float or write text."""

from __future__ import annotations

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec

from tailrace.serdes.evolution import reader_of
from tailrace.serdes.outlines import Outline, Types

# A number that is long, ends in a zero after its point, or has an exponent.
_CHANGED_BY_A_FLOAT = re.compile(rb"(?:^|[:,\[])\s*-?(?:[\d.]{17}|\d+\.\d*0\b|[\d.]+[eE])")
_with_numbers_as_written = msgspec.json.Decoder(float_hook=msgspec.Raw).decode


def keeping_digits(decode: Callable[[bytes], Any], outline: Outline) -> Callable[[bytes], Any]:
    """For pydantic and msgspec's hooks, which are given floats. A number for a Decimal is quoted first."""

    def decode_exactly(data: bytes) -> Any:
        if _CHANGED_BY_A_FLOAT.search(data) is not None:
            data = msgspec.json.encode(_quoted(_with_numbers_as_written(data), outline, outline.root))
        return decode(data)

    return decode_exactly


def _quoted(plain: Any, outline: Outline, types: Types) -> Any:
    if isinstance(plain, msgspec.Raw):
        return bytes(plain).decode() if "decimal" in types and "number" not in types else plain
    if isinstance(plain, dict):
        return {key: _quoted(item, outline, _within(outline, types, key)) for key, item in plain.items()}
    if isinstance(plain, list):
        return [_quoted(item, outline, _within(outline, types, str(place))) for place, item in enumerate(plain)]
    return plain


def _within(outline: Outline, types: Types, key: str) -> Types:
    found: list[str] = []
    for part in map(outline.part, types):
        found += part.items if (field := reader_of(key, part)) is None else part.fields[field].types
    return tuple(found)


def with_decimals(as_json: Any, as_python: Any) -> Any:
    """From pydantic's two dumps of a model: the one for JSON, with the Decimals that it has made text of."""
    if isinstance(as_python, Decimal) and isinstance(as_json, str):
        return as_python if as_json == str(as_python) else as_json
    if isinstance(as_json, dict) and isinstance(as_python, dict) and len(as_json) == len(as_python):
        return dict(zip(as_json, map(with_decimals, as_json.values(), as_python.values()), strict=True))
    if isinstance(as_json, list) and isinstance(as_python, list | tuple) and len(as_json) == len(as_python):
        return list(map(with_decimals, as_json, as_python))
    return as_json
