"""The outline of a JSON Schema. What it cannot follow, such as a reference to another document, may be anything."""

from __future__ import annotations

from typing import Any

from tailrace.serdes.outlines import ANY, Field, Outline, Part, Parts, Types, either
from tailrace.serdes.type_outlines import enumeration


def json_outline(schema: Any) -> Outline:
    parts = Parts()

    def types(given: Any, within: frozenset[int] = frozenset()) -> Types:
        node = _resolved(given, schema)
        if not node or id(node) in within:
            return ANY
        if "enum" in node or "const" in node:
            return parts.add(enumeration(node.get("enum", [node.get("const")])))
        merged = _merged(node, schema)
        if "properties" not in merged and (options := merged.get("anyOf") or merged.get("oneOf")):
            return either(types(option, within | {id(node)}) for option in options)
        stated = merged.get("type", "object" if "properties" in merged else [])
        return either(of_kind(kind, id(node), merged) for kind in ([stated] if isinstance(stated, str) else stated))

    def of_kind(kind: str, identity: int, node: dict[str, Any]) -> Types:
        if kind == "object":
            return parts.once((identity, kind), lambda: record(node))
        if kind == "array":
            return parts.once((identity, kind), lambda: Part("array", items=types(node.get("items"))))
        return (kind,)

    def record(node: dict[str, Any]) -> Part:
        if not node.get("properties"):
            return Part("map", items=types(node.get("additionalProperties")))
        required = node["required"] if isinstance(node.get("required"), list) else []
        return Part("object", {name: Field(types(each), name in required) for name, each in node["properties"].items()})

    return Outline("json", types(schema), parts.drawn)


def _resolved(node: Any, root: Any) -> dict[str, Any]:
    followed = set()
    while isinstance(node, dict) and isinstance(reference := node.get("$ref"), str):
        if reference in followed or reference.partition("/")[0] != "#":
            return {}
        followed.add(reference)
        node = root
        for step in reference.split("/")[1:]:
            node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}


def _merged(node: dict[str, Any], root: Any) -> dict[str, Any]:
    """`node` together with the schemas of its `allOf`."""
    merged = dict(node)
    for each in node.get("allOf", ()):
        other = _merged(_resolved(each, root), root)
        properties = other.get("properties", {}) | merged.get("properties", {})
        required = [*other.get("required", ()), *merged.get("required", ())]
        merged = other | merged | ({"properties": properties, "required": required} if properties else {})
    return merged
