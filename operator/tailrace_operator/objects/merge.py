"""Lays `spec.podTemplate` over the operator's template, and tells whether a live object holds what was asked for."""

from typing import Any

from tailrace.errors import ConfigError
from tailrace.spec.fields import amount

_MERGE_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "volumes": "name",
    "volumeMounts": "mountPath",
    "ports": "containerPort",
}


def merge(base: Any, override: Any, path: str) -> Any:
    """As a strategic merge patch: objects by field, known lists by their items' keys, and null removes a field."""
    for shape, words in ((dict, "a mapping of fields"), (list, "a list")):
        if isinstance(base, shape) and not isinstance(override, shape):
            raise ConfigError(f"{path} must be {words}")
    if isinstance(override, dict):
        merged = dict(base) if isinstance(base, dict) else {}
        for name, value in override.items():
            if value is None:
                merged.pop(name, None)
            else:
                merged[name] = merge(merged.get(name), value, f"{path}.{name}")
        return merged
    key = _MERGE_KEYS.get(path.rpartition(".")[2])
    if key is None or not isinstance(base, list):
        return override
    items = {item[key]: item for item in base}
    for number, item in enumerate(override):
        if not isinstance(item, dict) or not isinstance(item.get(key), str | int):
            raise ConfigError(f"{path}[{number}] needs its {key}")
        # A variable or volume has one source, so merging two would make it invalid.
        is_whole = path.endswith((".env", ".volumes"))
        items[item[key]] = merge(None if is_whole else items.get(item[key]), item, f"{path}[{number}]")
    return list(items.values())


def holds(live: Any, wanted: Any) -> bool:
    """Whether `live` has all of `wanted`. The API server adds defaults, drops empty values and rewrites quantities."""
    if live == wanted:
        return True
    if isinstance(wanted, dict):
        fields = live if isinstance(live, dict) else {}
        return all(holds(fields.get(name), value) for name, value in wanted.items())
    if isinstance(wanted, list):
        return all(any(holds(item, each) for item in live or []) for each in wanted)
    if live is None:
        return not wanted
    quantity = amount(str(wanted))
    return quantity is not None and quantity == amount(str(live))
