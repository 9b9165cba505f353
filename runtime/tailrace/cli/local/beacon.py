"""How other commands find the `tailrace dev` that is running in a directory.

The file counts only while its writer holds a lock on it, so one left by a crash points nowhere.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec

from tailrace.errors import TailraceError

_FILE = Path(".tailrace/dev.json")


class Beacon(msgspec.Struct):
    url: str
    properties: dict[str, str]


@contextmanager
def claim_directory(directory: Path) -> Iterator[BinaryIO]:
    """The file, emptied and locked, for `announce`."""
    path = directory / _FILE
    path.parent.mkdir(mode=0o700, exist_ok=True)
    path.with_name(".gitignore").write_text("*\n")
    with path.open("ab", buffering=0) as file:
        if not _try_lock(file, fcntl.LOCK_EX):
            raise TailraceError(f"`tailrace dev` is already running in {directory}. Use that one, or stop it first.")
        file.truncate(0)
        try:
            yield file
        finally:
            file.truncate(0)


def announce(file: BinaryIO, beacon: Beacon) -> None:
    file.write(msgspec.json.encode(beacon))


def find_beacon(directory: Path) -> Beacon | None:
    try:
        with (directory / _FILE).open("rb") as file:
            return None if _try_lock(file, fcntl.LOCK_SH) else msgspec.json.decode(file.read(), type=Beacon)
    except OSError:
        return None
    except msgspec.DecodeError:  # claimed, and not yet announced
        raise TailraceError("`tailrace dev` is still starting its Kafka. Try again once it shows the app.") from None


def _try_lock(file: BinaryIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
