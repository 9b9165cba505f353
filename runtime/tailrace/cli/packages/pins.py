"""Requirements files in which every package is pinned with hashes, so that any install of one gives the same code."""

import re
from pathlib import Path

from tailrace.config.files import read_text
from tailrace.errors import ConfigError

_NAME = r"[A-Za-z0-9][-._A-Za-z0-9]*"
_VERSION_OR_WHEEL = r"===?\s*[-+!.\w]+|@\s*https?://[^/@\s]+/\S+\.whl\S*"
_PIN = re.compile(rf"{_NAME}\s*(\[[^\]]*\])?\s*({_VERSION_OR_WHEEL})\s*(;.*?)?(\s+--hash[= ]\w+:[0-9a-fA-F]+)+")


def read_pins(path: Path) -> list[str]:
    """Each requirement on one line. Raises ConfigError, which quotes no line, since one may hold a password."""
    pins, pending = [], ""
    for number, line in enumerate([*read_text(path, "the requirements in").splitlines(), ""], start=1):
        pending += re.sub(r"(^|\s)#.*", "", line).rstrip()
        if pending.endswith("\\"):
            pending = f"{pending[:-1]} "
            continue
        requirement, pending = " ".join(pending.split()), ""
        if requirement and _PIN.fullmatch(requirement) is None:
            raise ConfigError(f"{path.name}, line {number}: {_fault(requirement)}")
        pins += [requirement] if requirement else []
    return pins


def _fault(requirement: str) -> str:
    if option := re.match("-[-a-z]+", requirement):
        return (
            f"{option[0]} is not taken here. List every package in this file, and name an index in spec.source.index."
        )
    name = re.match(rf"{_NAME}(?=[\s\[=<>!~;@]|$)", requirement)
    return (
        f"{'this' if name is None else name[0]} is not pinned to a version and its hashes. "
        "`kubectl tailrace deploy` pins requirements, and so does `uv pip compile --generate-hashes`."
    )
