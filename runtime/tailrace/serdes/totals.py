"""The serde of totals that hold a `Counter` or a `defaultdict`.

JSON gives those back as plain dicts, which compare equal, so no check notices; but `total[word] += 1` then raises, and
`total.update(...)` replaces where it had added. So each is made again, after the one in the initializer's own total.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from msgspec import Struct, structs

from tailrace.serdes.base import Serde
from tailrace.serdes.choice import UNSTATED
from tailrace.serdes.typed_json import JsonSerde


def keeping_defaults(serde: Serde[Any], initializer: Callable[[], Any]) -> Serde[Any]:
    """`serde` itself, unless it is JSON and the initializer's total has such a dict."""
    if serde is not UNSTATED and not isinstance(serde, JsonSerde):
        return serde
    try:
        model = initializer()
        if not _has_defaults(model):
            return serde
    except Exception:  # the first record will meet this too, where `on_error` has its say
        return serde
    return _TotalSerde(serde.kind if isinstance(serde, JsonSerde) else Any, model)


class _TotalSerde(JsonSerde[Any]):
    def __init__(self, kind: Any, model: Any) -> None:
        super().__init__(kind)
        decode = self.quick_deserialize
        self.quick_deserialize = lambda data: _like(model, decode(data))


def _parts(total: Any) -> Mapping[Any, Any]:
    if isinstance(total, Struct):
        return structs.asdict(total)
    if is_dataclass(total):
        return {field.name: getattr(total, field.name) for field in fields(total)}
    return total if isinstance(total, dict) else {}


def _has_defaults(model: Any) -> bool:
    parts = model if isinstance(model, list | tuple) else _parts(model).values()
    return isinstance(model, Counter | defaultdict) or any(map(_has_defaults, parts))


def _like(model: Any, total: Any) -> Any:
    """`total`, which was just decoded and so is ours to change, with dicts of the kinds that `model` has."""
    if isinstance(model, Counter):
        return Counter(total) if type(total) is dict else total
    if isinstance(model, dict) and type(total) is dict:
        factory = model.default_factory if isinstance(model, defaultdict) else None
        fresh = None if factory is None else factory()
        if model or _has_defaults(fresh):
            total = {key: _like(model.get(key, fresh), part) for key, part in total.items()}
        return defaultdict(factory, total) if isinstance(model, defaultdict) else total
    if type(total) is not type(model):
        return total
    if type(total) in (list, tuple):
        return type(total)([*map(_like, model, total), *total[len(model) :]])
    if isinstance(total, Struct) or is_dataclass(total):
        assign: Any = structs.force_setattr if isinstance(total, Struct) else object.__setattr__
        for name, part in _parts(model).items():
            assign(total, name, _like(part, getattr(total, name)))
    return total
