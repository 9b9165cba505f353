"""Records, logs and answers from a server are data: at a terminal they must not act as control sequences."""

import re

# Controls, line separators, the marks that reorder text, and surrogates, which cannot be written at all.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line of text, with each unsafe character as Python would escape it."""
    return _UNSAFE.sub(lambda unsafe: unsafe[0].encode("unicode_escape").decode(), text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.rstrip("\n").split("\n")))


def printable_json(document: str) -> str:
    """The same JSON value. Encoders escape the controls below U+0020, and leave the other unsafe characters."""
    return _UNSAFE.sub(lambda unsafe: unsafe[0] if unsafe[0] == "\n" else f"\\u{ord(unsafe[0]):04x}", document)
