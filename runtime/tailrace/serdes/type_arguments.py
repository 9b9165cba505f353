"""What a `deque`, a `defaultdict` and the like hold. msgspec describes such a type by its class alone."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

_KNOWN_TO_MSGSPEC = (dict, list, set)


def containers_in(annotation: Any) -> Iterator[Any]:
    """The outermost such containers, with their arguments, in the order in which msgspec meets them."""
    origin = get_origin(annotation) or annotation
    if isinstance(origin, type):
        if issubclass(origin, (*_KNOWN_TO_MSGSPEC, deque)) and origin not in _KNOWN_TO_MSGSPEC:
            yield annotation
            return
    elif (named := getattr(annotation, "__supertype__", None) or getattr(annotation, "__value__", None)) is not None:
        yield from containers_in(named)  # a NewType, or the alias of a `type` statement
    for each in get_args(annotation):
        yield from containers_in(each)


def field_annotations(record: Any) -> dict[str, Any]:
    """Those of a generic record have its arguments in place of its type variables."""
    origin = get_origin(record) or record
    given = dict(zip(getattr(origin, "__parameters__", ()), get_args(record), strict=False))

    def filled(hint: Any) -> Any:
        if isinstance(hint, TypeVar):
            return given.get(hint, Any)
        variables = getattr(hint, "__parameters__", ()) if get_origin(hint) is not None else ()
        return hint[tuple(map(filled, variables))] if variables else hint

    try:
        return {name: filled(hint) for name, hint in get_type_hints(origin).items()}
    except (NameError, TypeError):  # msgspec resolves some names that `typing` cannot
        return {}
