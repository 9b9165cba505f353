"""Where the test of a record goes. `kubectl tailrace` saves here one that was made in a pod."""

import re
from pathlib import Path

from tailrace.cli.output.terminal import err, printable
from tailrace.cli.records.places import Place
from tailrace.errors import TailraceError


def name_of_test(place: Place) -> str:
    return "test_" + re.sub(r"\W", "_", str(place))


def save_test(directory: Path, place: Place, source: str) -> None:
    path = directory / f"{name_of_test(place)}.py"
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(source)
    except FileExistsError:
        raise TailraceError(f"{path} exists, so no test was written. Move or delete it.") from None
    err.print(printable(f"Wrote {path}. It holds real records, so read it before you commit it."))
