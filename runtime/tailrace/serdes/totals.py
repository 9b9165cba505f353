"""The serde of an aggregation's totals, from its initializer, where `value=` states none."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable
from types import GenericAlias
from typing import Any, get_origin

from tailrace.errors import SerdeError, TopologyError
from tailrace.serdes.base import Serde
from tailrace.serdes.choice import UNSTATED, choose
from tailrace.serdes.losses import find_loss
from tailrace.serdes.typed_json import JsonSerde


def serde_of_totals(initializer: Callable[[], Any], stated: object) -> Serde[Any]:
    """Raises if the initializer's own total shows that JSON would lose a type, so that no record has to."""
    # A class with its own `serialize` and `deserialize` is not JSON, and leaves the choice to `value=`.
    is_class = isinstance(get_origin(initializer) or initializer, type) and not isinstance(initializer, Serde)
    serde = choose(initializer if stated is None and is_class else stated)
    try:
        total = initializer()
    except Exception:  # the first record will meet this too, where `on_error` has its say
        return serde
    if serde is UNSTATED and isinstance(total, Counter | defaultdict):
        serde = choose(_type_of(total))
    if serde is UNSTATED or isinstance(serde, JsonSerde):
        _check_defaults(JsonSerde(Any) if serde is UNSTATED else serde, total)
    return serde


def _type_of(total: Any) -> Any:
    """A defaultdict's type says what its defaults are, which it can only if they are empty or zero."""
    if not isinstance(total, defaultdict):
        return type(total)
    if total.default_factory is None or (default := total.default_factory()) or default is None:
        raise TopologyError(
            "the initializer gives a defaultdict whose defaults no type can restore, since they are not empty or zero: "
            "use a dict with .get(key, default)"
        )
    return GenericAlias(defaultdict, (str, _type_of(default)))


def _check_defaults(serde: Serde[Any], total: Any) -> None:
    """Only dicts with defaults and deques are judged here. Any other part may be replaced before it is stored."""
    try:
        loss = find_loss(total, serde.deserialize(serde.serialize(total)))
    except SerdeError:
        return
    if loss is not None and isinstance(loss.part, Counter | defaultdict | deque):
        raise TopologyError(f"the initializer's total {loss.explain(total)} on the aggregation")
