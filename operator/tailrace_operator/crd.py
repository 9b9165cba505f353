"""The CustomResourceDefinition, built from the models of the spec and the status."""

from typing import Any

from pydantic import BaseModel

from tailrace.spec.app import GROUP, VERSION, StreamApp
from tailrace.spec.fields import VALIDATIONS
from tailrace_operator.names import Kind, Object
from tailrace_operator.status import AppStatus

_COLUMNS = [
    ("Ready", "string", '.status.conditions[?(@.type=="Ready")].status', 0),
    ("State", "string", '.status.conditions[?(@.type=="Ready")].reason', 0),
    ("Replicas", "integer", ".status.replicas", 0),
    ("Lag", "integer", ".status.lag", 0),
    ("Restoring", "string", ".status.restoration.summary", 0),
    ("Age", "date", ".metadata.creationTimestamp", 0),
    ("Revision", "string", ".status.revision", 1),
    ("Message", "string", '.status.conditions[?(@.type=="Ready")].message', 1),
]


def definition() -> Object:
    app = structural_schema(StreamApp)
    # Tools that judge health read a missing status as a good one, so it is never missing.
    status = {**structural_schema(AppStatus, defaults=False), "default": {"observedGeneration": -1}}
    schema = {
        "type": "object",
        "description": app["description"],
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": app["properties"]["spec"],
            "status": status,
        },
        VALIDATIONS: app[VALIDATIONS],
    }
    kind = Kind.STREAM_APP
    scale = {
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.selector",
    }
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}, "scale": scale},
        "additionalPrinterColumns": [
            {"name": name, "type": shape, "jsonPath": path, "priority": priority}
            for name, shape, path, priority in _COLUMNS
        ],
        "schema": {"openAPIV3Schema": schema},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": kind.title, "plural": kind.plural, "singular": "streamapp", "shortNames": ["sapp"]},
            "versions": [version],
        },
    }


def structural_schema(model: type[BaseModel], *, defaults: bool = True) -> Object:
    """The model's JSON Schema as Kubernetes wants it: with no references and no unions, and each default in words."""
    schema = model.model_json_schema()
    return _flatten(schema, schema.pop("$defs", {}), defaults)


def _flatten(schema: Object, definitions: Object, defaults: bool) -> Object:
    schema = dict(schema)
    if "anyOf" in schema:
        (only,) = (choice for choice in schema.pop("anyOf") if choice != {"type": "null"})
        return _flatten(only | schema, definitions, defaults)
    if "$ref" in schema:
        return _flatten(definitions[schema.pop("$ref").rpartition("/")[2]] | schema, definitions, defaults)
    schema.pop("title", None)
    if isinstance(schema.get("additionalProperties"), bool):
        del schema["additionalProperties"]
    if "description" in schema:
        schema["description"] = " ".join(schema["description"].split())
    if (default := schema.pop("default", None)) not in (None, [], "") and defaults and "description" in schema:
        schema["description"] += f" Default: `{_as_yaml(default)}`."
    if "properties" in schema:
        schema["properties"] = {
            name: _flatten(each, definitions, defaults) for name, each in schema["properties"].items()
        }
    if "items" in schema:
        schema["items"] = _flatten(schema["items"], definitions, defaults)
    return schema


def _as_yaml(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
