"""Background programs that cannot outlive the test run, even one that is killed."""

import contextlib
import time

from tailrace.dev.child import Child
from tests.harness.cluster.programs import ProgramError


@contextlib.contextmanager
def tethered(*command, log, env=None):
    child = Child([str(part) for part in command], log, environment=env)
    try:
        yield child
    finally:
        child.kill()


def retry(attempt, *, logs, timeout=180):
    """Repeat `attempt` while the program that it runs fails. On giving up, show how the logs end."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            return attempt()
        except ProgramError as error:
            if time.monotonic() > deadline:
                for log in sorted(logs.glob("*.log")):
                    error.add_note(f"--- {log}\n{log.read_text(errors='replace')[-1500:]}")
                raise
        time.sleep(0.3)
