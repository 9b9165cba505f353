"""Records, logs and answers from a server are data: at a terminal they must not act as control sequences."""

import io
import json
import sys

from tailrace.logs import printable


def write_any_script() -> None:
    """Whatever the locale, a pipe gets UTF-8, and a terminal gets escapes for what it cannot show."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.rstrip("\n").split("\n")))


def printable_json(document: object, *, indent: int | None = None) -> str:
    """JSON that keeps every script readable, and escapes only what `printable` would."""
    return escaped_json(json.dumps(document, indent=indent, ensure_ascii=False))


def escaped_json(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char == "\n" else json.dumps(char)[1:-1] for char in text)
