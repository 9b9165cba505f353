"""A pattern of topic names as names and prefixes, which is all that Kafka's ACLs can express."""

import re
import string
from collections.abc import Iterable
from re import _parser  # type: ignore[attr-defined]  # the only way to see a pattern as `re` itself reads it
from typing import Any, NamedTuple

_MOST_NAMES = 200
_TOPIC_CHARACTERS = string.ascii_letters + string.digits + "._-"


class Name(NamedTuple):
    """A topic's name or, if `prefixed`, every name that starts with it."""

    text: str
    prefixed: bool = False


_NOTHING = Name("")
_ANYTHING = Name("", prefixed=True)


def names_matching(pattern: re.Pattern[str]) -> list[Name] | None:
    """Names and prefixes that cover every match, or None if a match may start with anything."""
    if pattern.flags & re.IGNORECASE:
        return None
    names = _sequence(_parser.parse(pattern.pattern, pattern.flags))
    if _ANYTHING in names:
        return None
    prefixes = [name for name in names if name.prefixed]
    return sorted(
        name
        for name in names - {_NOTHING}
        if not any(name != prefix and name.text.startswith(prefix.text) for prefix in prefixes)
    )


def _sequence(parts: Iterable[tuple[Any, Any]]) -> set[Name]:
    names = {_NOTHING}
    for kind, argument in parts:
        names = _followed(names, _part(kind.name, argument))
    return names


def _followed(starts: set[Name], ends: set[Name]) -> set[Name]:
    """A prefix already covers whatever follows it."""
    whole = {start for start in starts if not start.prefixed}
    if len(ends) > 1 and len(whole) * len(ends) > _MOST_NAMES:
        ends = {_ANYTHING}
    return (starts - whole) | {Name(start.text + end.text, end.prefixed) for start in whole for end in ends}


def _part(kind: str, argument: Any) -> set[Name]:
    match kind, argument:
        case "LITERAL", code:
            return {Name(chr(code))} if chr(code) in _TOPIC_CHARACTERS else set()
        case "IN", members if all(member.name in ("LITERAL", "RANGE") for member, _ in members):
            spans = [(code, code) if member.name == "LITERAL" else code for member, code in members]
            return {Name(char) for char in _TOPIC_CHARACTERS if any(low <= ord(char) <= high for low, high in spans)}
        case "IN", [(_, category)] if category == _parser.CATEGORY_DIGIT:
            return {Name(digit) for digit in string.digits}
        case "AT", _:
            return {_NOTHING}
        case "BRANCH", (_, alternatives):
            return {name for alternative in alternatives for name in _sequence(alternative)}
        case "SUBPATTERN", (_, flags, _, parts) if not flags & re.IGNORECASE:
            return _sequence(parts)
        case (("MAX_REPEAT" | "MIN_REPEAT"), (least, most, parts)):
            return _repeated(_sequence(parts), least, most)
    return {_ANYTHING}


def _repeated(once: set[Name], least: int, most: int) -> set[Name]:
    if most > _MOST_NAMES:
        # One prefix for `\d+` is easier to grant than ten, but `(-\w+)*` must keep its hyphen.
        starts = {Name(name.text, prefixed=True) for name in once} if len(once) < 10 else {_ANYTHING}
        return starts if least else starts | {_NOTHING}
    names = {_NOTHING}
    for count in range(most):
        names = _followed(names, once if count < least else once | {_NOTHING})
    return names
