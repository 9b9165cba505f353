"""Java's `.properties` format, `KEY=VALUE` flags and credential files. No error here quotes what may be a password."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

from w3lib.encoding import read_bom

from tailrace.errors import ConfigError

_NOT_TEXT = re.compile("[\ud800-\udfff]")


class KeyInFile(str):
    """A key that knows its line, so that an error can point at one that it must not quote."""

    file: str
    line: int

    @classmethod
    def at(cls, key: str, file: Path | str, line: int) -> Self:
        made = cls(key)
        made.file, made.line = str(file), line
        return made


def read_properties(path: Path | str) -> dict[str, str]:
    """Read a properties file with Java's syntax. It is UTF-8 unless it has a byte order mark."""
    import javaproperties  # it loads XML, HTTP and TLS, which would cost every worker megabytes

    properties: dict[str, str] = {}
    line = 1
    try:
        for element in javaproperties.parse(read_text(path, "the properties file")):
            if isinstance(element, javaproperties.KeyValue):
                if _NOT_TEXT.search(element.key + element.value):
                    raise ConfigError(f"{path}, line {line}: it is not UTF-8 text. Save it as UTF-8.")
                properties[KeyInFile.at(element.key, path, line)] = element.value
            line += len(element.source.encode(errors="replace").splitlines())
    except javaproperties.InvalidUEscapeError:
        raise ConfigError(
            f"{path}, line {line}: \\u must be followed by four hex digits. Write a backslash as \\\\."
        ) from None
    return properties


def write_properties(properties: Mapping[str, str]) -> str:
    """The text from which `read_properties` reads exactly these properties. It is ASCII, so Java reads it too."""
    import javaproperties

    return javaproperties.dumps(properties, timestamp=False, sort_keys=True)


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Turn `KEY=VALUE` flags into properties."""
    properties = {}
    for number, assignment in enumerate(assignments, start=1):
        key, equals, value = assignment.partition("=")
        if not equals or not key.strip():
            raise ConfigError(f"--config number {number} is not KEY=VALUE. Example: --config commit.interval.ms=100")
        properties[key.strip()] = value
    return properties


def read_credential(path: Path) -> str:
    """The password, key or token that a file holds, without the line ends and blank lines around it."""
    text = read_text(path, "the credentials in")
    if _NOT_TEXT.search(text):
        raise ConfigError(f"The credentials in {path} are not UTF-8 text.")
    return re.sub(r"\A\s*\n|\n\s*\Z", "", re.sub(r"\r\n?", "\n", text))


def read_text(path: Path | str, what: str) -> str:
    """Bytes that are not text become lone surrogates, since they do no harm in a comment."""
    try:
        data = Path(path).read_bytes()
        text = data.decode(read_bom(data)[0] or "utf-8", "surrogateescape")
    except OSError as error:
        raise ConfigError(f"Cannot read {what} {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not the text that its byte order mark says. Save it as UTF-8.") from None
    if "\0" in text:
        raise ConfigError(f"{path} is not text, or is UTF-16 with no byte order mark. Save it as UTF-8.")
    return text.replace("\ufeff", "")  # anywhere, since joining files keeps their marks
