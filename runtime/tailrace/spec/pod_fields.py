"""Finds misspelt fields in the parts of a StreamApp that are pieces of a pod, with no cluster to ask.

`pod_fields.json` is generated from the `kubernetes` library. The operator does not use it, and leaves the verdict to
the API server, which may know later fields.
"""

import difflib
import json
from collections.abc import Iterator
from functools import cache
from importlib import resources
from typing import Any

from tailrace.spec.app import Spec

_Type = str | list[str] | None
"""The name of an object's type; that in a list, for a list of them; or None for anything that has no fields."""

_PIECES: dict[str, _Type] = {"podTemplate": "PodTemplateSpec", "env": ["EnvVar"], "envFrom": ["EnvFromSource"]}


def wrong_pod_fields(spec: Spec) -> list[str]:
    written = spec.as_written()
    return [fault for name, kind in _PIECES.items() for fault in _check(written.get(name), kind, f"spec.{name}")]


def _check(value: Any, kind: _Type, path: str) -> Iterator[str]:
    if value is None or kind is None:
        return
    if isinstance(kind, list):
        if not isinstance(value, list):
            yield f"{path} must be a list"
            return
        for number, item in enumerate(value):
            yield from _check(item, kind[0], f"{path}[{number}]")
    elif not isinstance(value, dict):
        yield f"{path} must be a mapping of fields"
    else:
        fields = _types()[kind]
        for name, inner in value.items():
            if name in fields:
                yield from _check(inner, fields[name], f"{path}.{name}")
            else:
                yield f"{path}.{name} is unknown: {_advice(name, fields)}"


def _advice(name: str, fields: dict[str, _Type]) -> str:
    if close := difflib.get_close_matches(name, fields, 1, cutoff=0.75):
        return f"did you mean {close[0]}?"
    for field, kind in fields.items():
        if isinstance(kind, str) and name in _types()[kind]:
            return f"did you mean {field}.{name}?"
    return f"use {', '.join(fields)}"


@cache
def _types() -> dict[str, dict[str, _Type]]:
    types: dict[str, dict[str, _Type]] = json.loads(
        resources.files("tailrace.spec").joinpath("pod_fields.json").read_bytes()
    )
    return types
