"""How a command ends when something goes wrong: advice and an exit status, and a traceback only for a bug."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tailrace.cli.output.escaping import printable_lines
from tailrace.errors import TailraceError
from tailrace.logs import redact

FAILED = 1
INTERRUPTED = 130


@contextmanager
def as_exit_status() -> Iterator[None]:
    try:
        yield
    except TailraceError as error:
        _report(error)
        sys.exit(FAILED)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except OSError as error:
        if error.filename is None:
            raise
        _report(TailraceError(f"{error.filename}: {error.strerror}."))
        sys.exit(FAILED)


def _report(error: TailraceError) -> None:
    """Print the error. Its message comes last, since a Job's last line is what the operator shows."""
    from tailrace.loading import UserCodeError  # not at the top: it loads the whole library

    if isinstance(error, UserCodeError):
        print(printable_lines(redact(error.details())), file=sys.stderr)
    print(f"error: {printable_lines(redact(str(error)))}", file=sys.stderr)
