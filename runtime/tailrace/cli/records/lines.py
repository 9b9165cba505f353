"""The lines of a text file, whichever editor or system saved it."""

import codecs
import io
from collections.abc import Iterator

from w3lib.encoding import read_bom

from tailrace.errors import TailraceError

LONGEST_LINE = 16 * 2**20
"""In characters: far above Kafka's default record limit of 1 MB, and a bound on memory for a file with no newline."""

# A decoder works a block ahead. Marking the bad spot, instead of raising there, lets us name its line.
_UNDECODABLE = "\udcff"
codecs.register_error("tailrace.mark", lambda error: (_UNDECODABLE, getattr(error, "end", 0)))


class InputError(TailraceError):
    """A file of records cannot be read."""


def read_lines(file: io.BufferedReader, name: str, encoding: str | None = None) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, with its number and without its line ending. A byte order mark beats `encoding`."""
    encoding = read_bom(file.peek(4))[0] or encoding or "utf-8"
    try:
        text = io.TextIOWrapper(file, encoding, errors="tailrace.mark")
    except LookupError:
        raise InputError(f"There is no text encoding named {encoding!r}. Try utf-8, cp1252 or shift_jis.") from None
    try:
        for number, whole in enumerate(iter(lambda: text.readline(LONGEST_LINE + 1), ""), start=1):
            line = whole.removesuffix("\n")
            if fault := _fault(line, encoding):
                raise InputError(f"{name}, line {number}: {fault}")
            line = line.removeprefix("\ufeff")  # on any line, since joining files keeps their marks
            if line.strip():
                yield number, line
    except UnicodeError:
        raise InputError(f"{name} has no byte order mark. Pass --encoding {encoding}-le or {encoding}-be.") from None
    finally:
        if not file.closed:
            text.detach()


def _fault(line: str, encoding: str) -> str | None:
    if len(line) > LONGEST_LINE:
        return f"it is longer than {LONGEST_LINE:,} characters. Put one record on each line."
    if "\0" in line:
        return "it holds a NUL, so this is a binary file or UTF-16. For UTF-16, pass --encoding utf-16-le or utf-16-be."
    if _UNDECODABLE in line:
        return f"it is not {encoding} text. Name the file's encoding, as in --encoding cp1252."
    return None
