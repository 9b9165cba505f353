"""Records, logs and answers from a server are data: at a terminal they must not act as control sequences."""

import json

from tailrace.logs import printable


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.rstrip("\n").split("\n")))


def printable_json(document: object, *, indent: int | None = None) -> str:
    """JSON that keeps every script readable, and escapes only what `printable` would."""
    text = json.dumps(document, indent=indent, ensure_ascii=False)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char == "\n" else json.dumps(char)[1:-1] for char in text)
