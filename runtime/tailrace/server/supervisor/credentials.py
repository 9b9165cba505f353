"""Noticing that mounted credentials have changed, so that the operator needs no right to read Secrets."""

import hashlib
from collections.abc import Iterable
from pathlib import Path


class CredentialWatch:
    def __init__(self, files: Iterable[Path]) -> None:
        self._at_start = {file: _digest(file) for file in files}

    def changed(self) -> bool:
        """A file that cannot be read now has not changed: a restart would find it missing too."""
        return any(_digest(file) not in (digest, None) for file, digest in self._at_start.items())


def _digest(file: Path) -> bytes | None:
    try:
        return hashlib.sha256(file.read_bytes()).digest()
    except OSError:
        return None
