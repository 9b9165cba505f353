"""Why a value does not fit its type, told by the field and never by its content.

pydantic and msgspec quote what they were given, and a serde's error goes to the log and into dead letters' headers. So
only wording that comes from the type is passed on. The keys of a dict count as content, and so does whatever a
validator has to say, which is told by its file and line instead.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Mapping
from traceback import walk_tb
from typing import Any, get_args

import msgspec

from tailrace.errors import SerdeError
from tailrace.serdes.type_outlines import outline_of

LONE_SURROGATE = "it has text with a lone surrogate, which is not valid UTF-8"

_MOST_TOLD = 3
_PLACE = re.compile(r" - at (?:`key` in )?`\$[^`]*`\Z")
_QUOTED_VALUE = re.compile(r"(Invalid (?:enum )?value) .*", re.DOTALL)
_UNKNOWN_FIELD = re.compile(r"Object contains unknown field `(.*)`", re.DOTALL)

# The parts of pydantic's messages that are filled in from the type. Any other part may come from the value.
_FROM_THE_TYPE = frozenset(
    {
        *("gt", "ge", "lt", "le", "multiple_of", "max_digits", "decimal_places", "whole_digits", "pattern"),
        *("min_length", "max_length", "actual_length", "field_type", "class", "class_name", "discriminator"),
        *("expected", "expected_version", "expected_schemes"),
    }
)
# These say what is wrong with the syntax, in fixed words.
_SYNTAX_ERROR = re.compile(r"json_invalid|(?:date|time)\w*_parsing")


def complaint(error: BaseException, kind: Any = Any) -> str:
    """What was wrong with a value that was to be read as `kind`, or written."""
    if isinstance(error, SerdeError):
        return str(error)
    if isinstance(error, msgspec.ValidationError):
        return _of_msgspec(error, kind)
    if _is_pydantic(error):
        return _of_pydantic(error, kind)
    if isinstance(error, UnicodeEncodeError):
        return LONE_SURROGATE
    if isinstance(error, UnicodeError):
        return "it has text that is not valid UTF-8"
    frames = list(walk_tb(error.__traceback__))
    place = f" at {frames[-1][0].f_code.co_filename}:{frames[-1][1]}" if frames else ""
    return f"{type(error).__name__} was raised{place}"


def name_or_dots(key: str) -> str:
    """A field that no type knows is shown only if it is spelt like a name."""
    return key if key.isidentifier() else "[...]"


def _of_msgspec(error: msgspec.ValidationError, kind: Any) -> str:
    found = _PLACE.search(text := str(error))
    text, place = (text, "") if found is None else (text[: found.start()], found[0])
    if error.__cause__ is not None:  # a hook or a `__post_init__` raised it
        return complaint(error.__cause__, kind) + place
    if (unknown := _UNKNOWN_FIELD.fullmatch(text)) is not None:
        return f"Object contains unknown field `{name_or_dots(unknown[1])}`{place}"
    return _QUOTED_VALUE.sub(r"\1", text) + place


def _is_pydantic(error: BaseException) -> bool:
    core = sys.modules.get("pydantic_core")  # if it was never imported, the error is not its own
    return core is not None and isinstance(error, core.ValidationError)


def _of_pydantic(error: Any, kind: Any) -> str:
    records = [part for part in outline_of(kind).parts.values() if part.kind == "object"]
    names = {name for part in records for key, field in part.fields.items() for name in (key, *field.other_names)}
    problems = error.errors(include_url=False, include_input=False)
    told = [_problem(each, names) for each in problems[:_MOST_TOLD]]
    return "; ".join(told) + (f"; and {len(problems) - len(told)} more" if len(problems) > len(told) else "")


def _problem(problem: Mapping[str, Any], names: Collection[str]) -> str:
    from pydantic_core.core_schema import ErrorType

    code, context = problem["type"], problem.get("ctx", {})
    is_pydantics_own = code in get_args(ErrorType) and code != "value_error"
    if isinstance(cause := context.get("error"), BaseException):
        reason = complaint(cause)
    elif is_pydantics_own and (context.keys() <= _FROM_THE_TYPE or _SYNTAX_ERROR.fullmatch(code)):
        reason = problem["msg"]
    else:
        reason = f"it fails the check {code}"
    steps = list(problem["loc"])
    unknown = f".{name_or_dots(str(steps.pop()))}" if code == "extra_forbidden" and steps else ""
    path = "".join(_step(each, names) for each in steps) + unknown
    return f"field {path.removeprefix('.')}: {reason}" if path else reason


def _step(step: str | int, names: Collection[str]) -> str:
    if isinstance(step, int):  # an index, since the keys of JSON's objects and of Avro's maps are text
        return f"[{step}]"
    return f".{step}" if step in names else "[...]"
