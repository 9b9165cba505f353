"""Readers for property values. Each takes the text and returns the value, or raises ValueError saying what it wants."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from tailrace.secrecy import SECRET_NAME, is_secret

T = TypeVar("T")

# A key pasted where its path belongs, or the next line, joined to this one by a stray backslash.
_SECRET_INSIDE = re.compile(rf"PRIVATE KEY|({SECRET_NAME}|\.token)[\w.]*\s*[=:]", re.IGNORECASE)
_URL_CREDENTIALS = re.compile(r"[^/\s]*:[^/\s]*@")
_BROKER = re.compile(r"(?:\w+://)?(?P<host>\[[0-9a-fA-F:.]+(?:%\w+)?\]|[\w.-]+)(?::(?P<port>[0-9]{1,5}))?/?")
_SIZE = re.compile(r"(\d{1,20}) ?([KMGT]i?)?B?", re.IGNORECASE | re.ASCII)
_TOPIC = re.compile(r"[a-zA-Z0-9._-]{1,249}")


def shown(name: str, value: str) -> str:
    """The value as it may appear in a log, an error or a repr."""
    if is_secret(name) or _SECRET_INSIDE.search(value):
        return "[hidden]"
    return _URL_CREDENTIALS.sub("[hidden]@", value)


def text(value: str) -> str:
    if not value.strip():
        raise ValueError("must not be empty")
    return value.strip()


def boolean(value: str) -> bool:
    return one_of({"true": True, "false": False})(value)


def integer(low: int, high: int = 2**63 - 1) -> Callable[[str], int]:
    def read(value: str) -> int:
        digits = value.strip()
        if re.fullmatch(r"[-+]?\d{1,20}", digits) and low <= int(digits) <= high:
            return int(digits)
        limits = f"of {low} or more" if high >= 2**31 - 1 and len(value) < 10 else f"from {low} to {high}"
        raise ValueError(f"must be a whole number {limits}")

    return read


def size(value: str) -> int:
    """A number of bytes, plain or with Kubernetes' suffixes."""
    match = _SIZE.fullmatch(value.strip())
    if match is None:
        raise ValueError("must be a number of bytes, such as 536870912 or 512Mi")
    unit = (match[2] or "").upper()
    base = 1024 if unit.endswith("I") else 1000
    return int(int(match[1]) * base ** " KMGT".index(unit[:1] or " "))


def one_of(choices: Mapping[str, T]) -> Callable[[str], T]:
    folded = {name.lower(): choice for name, choice in choices.items()}

    def read(value: str) -> T:
        if value.strip().lower() not in folded:
            raise ValueError(f"must be one of {', '.join(choices)}")
        return folded[value.strip().lower()]

    return read


def topic_name(value: str) -> str:
    if not _TOPIC.fullmatch(value.strip()) or value.strip() in (".", ".."):
        raise ValueError("must be 1 to 249 letters, digits, dots, hyphens or underscores, as a topic's name is")
    return value.strip()


def brokers(value: str) -> str:
    """A broker list as librdkafka wants it. A prefix such as `PLAINTEXT://` is dropped."""
    addresses = []
    for entry in value.replace(",", " ").split() or [""]:
        match = _BROKER.fullmatch(entry)
        if match is None or not 0 < int(match["port"] or 9092) < 65536:
            raise ValueError("must be a list of HOST:PORT, such as kafka-0:9092,kafka-1:9092")
        addresses.append(f"{match['host']}:{match['port'] or 9092}")
    return ",".join(addresses)


def urls(value: str) -> str:
    entries = [entry.strip() for entry in value.split(",")]
    if not all(map(_is_url, entries)):
        raise ValueError("must be a URL, such as http://registry:8081")
    return ",".join(entries)


def _is_url(entry: str) -> bool:
    try:
        parts = urlsplit(entry)
    except ValueError:  # its text may quote a password
        return False
    return parts.scheme == "mock" or (parts.scheme in ("http", "https") and bool(parts.hostname))


def path(value: str) -> Path:
    if "\0" in value:
        raise ValueError("must be a path")
    try:
        return Path(text(value)).expanduser()
    except RuntimeError:
        raise ValueError("starts with the home directory of a user who has none here") from None
