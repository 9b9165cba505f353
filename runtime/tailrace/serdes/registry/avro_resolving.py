"""Keeps a union's branch where a record was written with another schema than the reader's.

fastavro takes the first of the reader's branches that could hold the value, even if a later one is the very type that
was written. So it reads a long as a double, bytes as text, and `billing.Event` as `audit.Event`. Here both schemas are
respelt, with no change to the bytes that they read, so that it finds the exact branch.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, Final

from fastavro import parse_schema
from fastavro.read import LOGICAL_READERS

from tailrace.serdes.registry.avro_branches import named_types, nodes_of, resolved

_PROMOTIONS: Final[Mapping[str, Mapping[str, Callable[[Any], Any]]]] = {
    "int": {"float": float, "double": float},
    "long": {"float": float, "double": float},
    "string": {"bytes": str.encode},
    "bytes": {"string": bytes.decode},
}
_UNPROMOTED: Final = "tailrace-unpromoted"


class ExactBranches:
    """For one reader's schema. It takes and gives parsed schemas."""

    def __init__(self, reader: Any) -> None:
        self._named = named_types(reader)
        self._shadowed: set[str] = set()
        self._names: dict[str, str] = {}
        for union in (node for node in nodes_of(reader) if isinstance(node, list)):
            branches = [resolved(branch, self._named) for branch in union]
            kinds = [branch["type"] for branch in branches]
            self._shadowed |= {kind for at, kind in enumerate(kinds) if _PROMOTIONS.get(kind, {}).keys() & kinds[:at]}
            names = [branch["name"] for branch in branches if "name" in branch]
            short = Counter(name.rpartition(".")[2] for name in names)
            for name in (name for name in names if short[name.rpartition(".")[2]] > 1):
                self._names.setdefault(name, f"{name}__{len(self._names)}")
        self._is_needed = bool(self._shadowed or self._names)

    def for_reader(self, schema: Any) -> Any:
        """Each branch to which a value could be promoted lists the types that its union has as they are."""

        def with_siblings(node: Any) -> Any:
            if not isinstance(node, list):
                return node
            kinds = [resolved(branch, self._named)["type"] for branch in node]
            return [
                {**resolved(branch, {}), _UNPROMOTED: kinds}
                if kind in ("float", "double", "string", "bytes")
                else branch
                for branch, kind in zip(node, kinds, strict=True)
            ]

        return parse_schema(self._respelt(schema, with_siblings)) if self._is_needed else schema

    def for_writer(self, schema: Any) -> Any:
        """fastavro leaves the conversion of a logical type to its reader, so the types at risk are given one."""

        def unpromoted(node: Any) -> Any:
            if isinstance(node, list) or (full := resolved(node, {}))["type"] not in self._shadowed:
                return node
            is_converted = f"{full['type']}-{full.get('logicalType')}" in LOGICAL_READERS
            return node if is_converted else {**full, "logicalType": _UNPROMOTED}

        return parse_schema(self._respelt(schema, unpromoted)) if self._is_needed else schema

    def _respelt(self, node: Any, change: Callable[[Any], Any]) -> Any:
        if isinstance(node, str):
            return change(self._names.get(node, node))
        if isinstance(node, list):
            return change([self._respelt(branch, change) for branch in node])
        node = {key: item for key, item in node.items() if not key.startswith("__")}
        if "name" in node:
            node |= {"name": self._names.get(node["name"], node["name"]), "namespace": ""}  # the name is a full one
        if "fields" in node:
            node["fields"] = [{**field, "type": self._respelt(field["type"], change)} for field in node["fields"]]
        return change(node | {part: self._respelt(node[part], change) for part in ("items", "values") if part in node})


def _promoted_if_need_be(value: Any, written: Any, read: Any) -> Any:
    read = resolved(read or written, {})
    promote = _PROMOTIONS[written["type"]].get(read["type"])
    return value if promote is None or written["type"] in read.get(_UNPROMOTED, ()) else promote(value)


LOGICAL_READERS.update({f"{kind}-{_UNPROMOTED}": _promoted_if_need_be for kind in _PROMOTIONS})
