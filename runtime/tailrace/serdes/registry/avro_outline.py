"""The outline of an Avro schema."""

from __future__ import annotations

from typing import Any

import fastavro

from tailrace.serdes.outlines import Field, Outline, Part, Parts, Types, either
from tailrace.serdes.type_outlines import enumeration


def avro_outline(schema: Any) -> Outline:
    named: dict[str, Any] = {}
    parts = Parts()

    def types(node: Any) -> Types:
        if isinstance(node, list):
            return either(map(types, node))
        if isinstance(node, str):
            return types(named[node]) if node in named else (node,)
        match node["type"]:
            case "record" | "error":
                return parts.once(node["name"], lambda: record(node))
            case "enum":
                return parts.add(enumeration(node["symbols"]))
            case "array":
                return parts.add(Part("array", items=types(node["items"])))
            case "map":
                return parts.add(Part("map", items=types(node["values"])))
        return (_scalar(node),)

    def record(node: dict[str, Any]) -> Part:
        fields = {
            each["name"]: Field(types(each["type"]), "default" not in each, tuple(each.get("aliases", ())))
            for each in node["fields"]
        }
        # Avro matches records by their names without the namespace.
        names = tuple(name.rpartition(".")[2] for name in (node["name"], *node.get("aliases", ())))
        return Part("object", fields, names=names)

    return Outline("avro", types(fastavro.parse_schema(schema, named)), parts.drawn)


def _scalar(node: dict[str, Any]) -> str:
    """A logical type is no part of it, since each record is converted by that of the schema that wrote it."""
    return f"fixed({node['size']})" if node["type"] == "fixed" else str(node["type"])
