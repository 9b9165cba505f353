"""Readies a value for fastavro, which left to itself would change some without a word.

- It writes the first branch of a union that takes the value: a `Closed` as an `Opened`, a datetime as a date, a long
  as a double. So the branch is chosen here, and given to it as a pair of name and value.
- It reads a datetime with no zone by the machine's clock. Here that is UTC.

A schema with neither such a union nor a timestamp costs nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any, TypeAlias
from uuid import UUID

from fastavro.validation import validate

from tailrace.errors import SerdeError
from tailrace.serdes.registry.avro_branches import (
    BRANCH,
    RECORDS,
    look_alikes,
    named_types,
    nodes_of,
    resolved,
    without_branches,
)

Ready: TypeAlias = Callable[[Any], Any]

_INSTANTS = ("timestamp-millis", "timestamp-micros")
# The types, or logical types, that give a value back as it was, best first.
_FAITHFUL: Mapping[type, tuple[str, ...]] = {
    bool: ("boolean",),
    int: ("int", "long"),
    float: ("double", "float"),
    str: ("string", "enum"),
    bytes: ("bytes", "fixed"),
    Decimal: ("decimal",),
    UUID: ("uuid",),
    date: ("date",),
    time: ("time-micros", "time-millis"),
    datetime: ("timestamp-micros", "timestamp-millis"),
}
_LOCAL = ("local-timestamp-micros", "local-timestamp-millis")
_CONVERTED = {*_LOCAL, *(name for kind in (Decimal, UUID, date, time, datetime) for name in _FAITHFUL[kind])}


class Readier:
    """For one parsed schema. It never changes the value that it is given."""

    def __init__(self, schema: Any) -> None:
        self._named = named_types(schema)
        self.look_alikes = look_alikes(schema)
        self._records: dict[str, Ready] = {}
        self.ready: Ready = self._compile(schema) or _as_it_is

    def _compile(self, node: Any) -> Ready | None:
        if not self._has_work(node):
            return None
        if isinstance(node, list):
            return self._union(node)
        node = resolved(node, self._named)
        if node["type"] in RECORDS:
            return self._records.get(node["name"]) or self._record(node)
        if node["type"] not in ("array", "map"):
            return _in_utc
        each = self._compile(node["items" if node["type"] == "array" else "values"]) or _as_it_is
        if node["type"] == "array":
            return lambda items: [each(item) for item in items] if isinstance(items, list | tuple) else items
        return lambda items: {key: each(item) for key, item in items.items()} if isinstance(items, Mapping) else items

    def _has_work(self, root: Any) -> bool:
        pending, seen = [root], set()
        for schema in pending:
            for node in nodes_of(schema):
                if isinstance(node, list) and len(node) - node.count("null") > 1:
                    return True
                if isinstance(node, dict) and node.get("logicalType") in _INSTANTS:
                    return True
                if isinstance(node, str) and node in self._named and node not in seen:
                    seen.add(node)
                    pending.append(self._named[node])
        return False

    def _record(self, node: dict[str, Any]) -> Ready:
        fields: dict[str, Ready] = {}

        def ready(record: Any) -> Any:
            if not isinstance(record, Mapping):
                return record
            return {**record, **{name: each(record[name]) for name, each in fields.items() if name in record}}

        self._records[node["name"]] = ready  # before its fields, which may refer to it
        fields |= {field["name"]: each for field in node["fields"] if (each := self._compile(field["type"]))}
        return ready

    def _union(self, union: list[Any]) -> Ready:
        branches = [self._branch(each) for each in union if each != "null"]

        def ready(value: Any) -> Any:
            if value is None:
                return None
            if type(value) is tuple and len(value) == 2:  # the program has named the branch, in fastavro's way
                return next(((value[0], each.ready(value[1])) for each in branches if each.name == value[0]), value)
            if len(branches) == 1:
                branch = branches[0] if branches[0].takes(value) else None
            elif isinstance(value, Mapping):
                branch = _branch_of_dict(value, branches)
            else:
                branch = _branch_of(value, branches)
            # With no branch, fastavro converts the value as it sees fit, or says what is wrong with it.
            return value if branch is None else (branch.name, branch.ready(value))

        return ready

    def _branch(self, node: Any) -> _Branch:
        full, untold = resolved(node, self._named), without_branches if self.look_alikes else _as_it_is
        parsed = {**full, "__fastavro_parsed": True, "__named_schemas": self._named}
        return _Branch(
            full, self._compile(node) or _as_it_is, lambda value: validate(untold(value), parsed, raise_errors=False)
        )


class _Branch:
    def __init__(self, node: dict[str, Any], ready: Ready, takes: Callable[[Any], bool]) -> None:
        self.name: str = node.get("name", node["type"])
        self.kind: str = node["logicalType"] if node.get("logicalType") in _CONVERTED else node["type"]
        self.fields = {field["name"] for field in node.get("fields", ())}
        self.required = {field["name"] for field in node.get("fields", ()) if "default" not in field}
        self.ready, self.takes = ready, takes


def _branch_of(value: Any, branches: list[_Branch]) -> _Branch | None:
    if isinstance(value, list | tuple):
        return next((branch for branch in branches if branch.kind == "array" and branch.takes(value)), None)
    kinds = _FAITHFUL.get(type(value), ())
    if isinstance(value, datetime):
        kinds = (*_LOCAL, *_FAITHFUL[datetime]) if value.tzinfo is None else _FAITHFUL[datetime]
    fitting = [branch for kind in kinds for branch in branches if branch.kind == kind and branch.takes(value)]
    if type(value) in (str, bytes, int):  # any of them keeps the content, so the schema's order decides, as in fastavro
        return min(fitting, key=branches.index, default=None)
    return next(iter(fitting), None)


def _branch_of_dict(value: Mapping[Any, Any], branches: list[_Branch]) -> _Branch | None:
    records = [branch for branch in branches if branch.kind in RECORDS]
    a_map = next((branch for branch in branches if branch.kind == "map"), None)
    if BRANCH in value and records:
        for name_of in (lambda full: full, short_name):
            if len(named := [branch for branch in records if name_of(branch.name) == value[BRANCH]]) == 1:
                if not named[0].takes(value):
                    raise SerdeError(f'a record does not fit {named[0].name}, which its "{BRANCH}" names')
                return named[0]
        raise SerdeError(f'its "{BRANCH}" must be one of {", ".join(branch.name for branch in records)}')
    if a_map is not None and a_map.takes(value):
        return a_map
    fitting = [branch for branch in records if branch.required <= value.keys() <= branch.fields]
    fitting = [branch for branch in fitting if branch.takes(value)]
    fitting = [branch for branch in fitting if branch.fields == value.keys()] or fitting
    if len(fitting) > 1:
        raise SerdeError(
            f"a record fits both {fitting[0].name} and {fitting[1].name} in its union. Say which it is with the key "
            f'"{BRANCH}", or give it a class of that name'
        )
    return next(iter(fitting), None)


def short_name(full_name: str) -> str:
    return full_name.rpartition(".")[2]


def _as_it_is(value: Any) -> Any:
    return value


def _in_utc(moment: Any) -> Any:
    return moment.replace(tzinfo=UTC) if isinstance(moment, datetime) and moment.tzinfo is None else moment
