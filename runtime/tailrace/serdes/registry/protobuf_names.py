"""Which message a Protobuf record is. Its header has only a schema's id, and the message's place in that schema."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator, Sequence
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError

_IGNORED = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", re.DOTALL)
_PACKAGE = re.compile(r"\bpackage\s+([\w.]+)\s*;")
_BRACE = re.compile(r"(?:\bmessage\s+(\w+)\s*)?\{|\}")

Place = tuple[int, ...]


def message_names(schema: str) -> dict[Place, str]:
    """Confluent's registry gives a schema as a descriptor in base64 if it is asked to, and others give its text."""
    try:
        file = FileDescriptorProto.FromString(base64.b64decode(schema, validate=True))
    except (ValueError, DecodeError):
        return dict(_in_text(schema))
    return dict(_in_descriptor(file.message_type, (), file.package))


def _in_descriptor(messages: Sequence[Any], outer: Place, scope: str) -> Iterator[tuple[Place, str]]:
    for index, message in enumerate(messages):
        place, name = (*outer, index), _within(scope, message.name)
        yield place, name
        yield from _in_descriptor(message.nested_type, place, name)


def _in_text(text: str) -> Iterator[tuple[Place, str]]:
    text = _IGNORED.sub(" ", text)
    package = _PACKAGE.search(text)
    blocks: list[tuple[Place, str]] = [((), package[1] if package else "")]
    counts: dict[Place, int] = {}
    for brace in _BRACE.finditer(text):
        outer, scope = blocks[-1]
        if brace[0] == "}":
            blocks.pop()
        elif brace[1] is None:  # an enum, a oneof or an option
            blocks.append(blocks[-1])
        else:
            counts[outer] = counts.get(outer, -1) + 1
            blocks.append(((*outer, counts[outer]), _within(scope, brace[1])))
            yield blocks[-1]


def _within(scope: str, name: str) -> str:
    return f"{scope}.{name}" if scope else name
