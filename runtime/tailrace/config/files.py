"""Java's `.properties` format, and `KEY=VALUE` flags. No error here quotes a line, which may hold a password."""

import codecs
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tailrace.errors import ConfigError

_BLANKS = " \t\f"
_ENTRY = re.compile(r"((?:\\.|[^\\=: \t\f])*)[ \t\f]*[=:]?[ \t\f]*(.*)", re.DOTALL)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)
_UNESCAPED = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}
_ESCAPED = {
    "\\": "\\\\",
    "\0": "\\u0000",
    "\ufeff": "\\ufeff",
    **{plain: f"\\{letter}" for letter, plain in _UNESCAPED.items()},
}
_IN_VALUES = str.maketrans(_ESCAPED)
_IN_KEYS = str.maketrans({**_ESCAPED, **{special: f"\\{special}" for special in " =:#!"}})


def read_properties(path: Path | str) -> dict[str, str]:
    """Read a properties file as Java would, whichever editor saved it."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise ConfigError(f"Cannot read the properties file {path}: {error.strerror}.") from None
    text = _decode(data)
    if "\0" in text:  # read on, an error about a garbled name could quote a password
        raise ConfigError(f"{path} is not text, or is UTF-16 with no byte order mark. Save it as UTF-8.")
    properties = {}
    for number, line in _logical_lines(text):
        entry = _ENTRY.fullmatch(line)
        assert entry is not None  # every part of the pattern is optional
        try:
            properties[_unescape(entry[1])] = _unescape(entry[2])
        except ValueError:
            raise ConfigError(
                f"{path}, line {number}: \\u must be followed by four hex digits. Write a backslash as \\\\."
            ) from None
    return properties


def write_properties(properties: Mapping[str, str]) -> str:
    """The text from which `read_properties` reads exactly these properties."""
    lines = []
    for key, value in sorted(properties.items()):
        guard = "\\" if value.startswith(" ") else ""
        lines.append(f"{key.translate(_IN_KEYS)}={guard}{value.translate(_IN_VALUES)}\n")
    return "".join(lines)


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Turn `KEY=VALUE` flags into properties."""
    properties = {}
    for number, assignment in enumerate(assignments, start=1):
        key, equals, value = assignment.partition("=")
        if not equals or not key.strip():
            raise ConfigError(f"--config number {number} is not KEY=VALUE. Example: --config commit.interval.ms=100")
        properties[key.strip()] = value
    return properties


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("latin-1")  # what Java's Properties.store writes


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each entry with the number of its last line, comments dropped and continuations joined."""
    pending = ""
    for number, physical in enumerate([*re.split(r"\r\n|\r|\n", text), ""], start=1):
        line = physical.removeprefix("\ufeff").lstrip(_BLANKS)  # joining files keeps their byte order marks
        if not pending and (not line or line[0] in "#!"):
            continue
        if (len(line) - len(line.rstrip("\\"))) % 2:
            pending += line[:-1]
        else:
            yield number, pending + line
            pending = ""


def _unescape(text: str) -> str:
    def replace(escape: re.Match[str]) -> str:
        if escape[1].startswith("u"):
            return chr(int(escape[1][1:], 16))
        return _UNESCAPED.get(escape[1], escape[1])

    # Java escapes a character beyond the basic plane as two surrogates.
    return _ESCAPE.sub(replace, text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
