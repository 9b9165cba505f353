"""Which branch of a union an Avro record is in.

A record is read as a dict, which does not say. That matters for *look-alikes*: records in one union for which some dict
would fit both, as with `Opened{account}` and `Closed{account}`. Each of those is read with one more key, `-type`, that
holds its full name. It is fastavro's own word for this, and no field can be called that.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any, Final, Literal

from fastavro.read import LOGICAL_READERS

BRANCH: Final = "-type"
RECORDS: Final = ("record", "error")
_NAME_OF_BRANCH = "tailrace-branch"

Named = Mapping[str, dict[str, Any]]


def nodes_of(schema: Any) -> Iterator[Any]:
    """Every type that a parsed schema spells out, and every reference to one."""
    pending = [schema]
    for node in pending:
        yield node
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict):
            pending += [field["type"] for field in node.get("fields", ())]
            pending += [node[part] for part in ("items", "values") if part in node]


def named_types(schema: Any) -> Named:
    defined = (node for node in nodes_of(schema) if isinstance(node, dict) and "name" in node)
    return {node["name"]: node for node in defined}


def resolved(node: Any, named: Named) -> dict[str, Any]:
    """A type that is no union, in full."""
    return named.get(node, {"type": node}) if isinstance(node, str) else node


def look_alikes(schema: Any) -> dict[str, dict[str, Any]]:
    """By full name. One such pair is enough for all the records of its union, so that each can be asked its name."""
    named = named_types(schema)
    found: dict[str, dict[str, Any]] = {}
    for union in (node for node in nodes_of(schema) if isinstance(node, list)):
        branches = [resolved(branch, named) for branch in union]
        records = [branch for branch in branches if branch["type"] in RECORDS]
        has_map = any(branch["type"] == "map" for branch in branches)
        if has_map or any(_could_be(a, b) and _could_be(b, a) for a, b in combinations(records, 2)):
            found |= {record["name"]: record for record in records}
    return found


def _could_be(one: dict[str, Any], other: dict[str, Any]) -> bool:
    required = {field["name"] for field in one["fields"] if "default" not in field}
    return required <= {field["name"] for field in other["fields"]}


def without_branches(value: Any) -> Any:
    """For fastavro's `validate`, which gets the name of a nested record wrong if that has no namespace."""
    if isinstance(value, Mapping):
        return {key: without_branches(item) for key, item in value.items() if key != BRANCH}
    return list(map(without_branches, value)) if isinstance(value, list) else value


def telling_branches(schema: Any, *, role: Literal["reader", "writer"]) -> Any:
    """A parsed schema for reading the same bytes, in which each look-alike has a field for its name.

    In a reader's schema that is a field with a default, and in a writer's one that takes no bytes.
    fastavro's `return_record_name` would not do: it names nothing where only the reader's schema has the union.
    """
    if not (names := look_alikes(schema).keys()):
        return schema
    schema = copy.deepcopy(schema)
    # fastavro keeps a second copy of the definitions, in which it looks references up.
    roots = [root for root in (schema if isinstance(schema, list) else [schema]) if isinstance(root, dict)]
    for node in nodes_of([schema, *(each for root in roots for each in root.get("__named_schemas", {}).values())]):
        if isinstance(node, dict) and node.get("name") in names and _lacks_branch(node):
            if role == "reader":
                node["fields"].append({"name": BRANCH, "type": "string", "default": node["name"]})
            else:
                kind = {"type": "null", "logicalType": _NAME_OF_BRANCH, "branch": node["name"]}
                node["fields"].append({"name": BRANCH, "type": kind})
    return schema


def _lacks_branch(record: dict[str, Any]) -> bool:
    return all(field["name"] != BRANCH for field in record["fields"])


def _read_branch(_nothing: None, written: Any, _read: object) -> Any:
    return written["branch"]


LOGICAL_READERS[f"null-{_NAME_OF_BRANCH}"] = _read_branch
