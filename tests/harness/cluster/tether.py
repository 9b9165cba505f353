"""Background programs that cannot outlive the test run, even one that is killed."""

import contextlib
import subprocess
import time

from tests.harness.cluster.programs import ProgramError

# The kernel closes our end of the pipe however we end.
_UNTIL_STDIN_CLOSES = '"$@" </dev/null & read -r _; kill -KILL $!; wait'


@contextlib.contextmanager
def tethered(*command, log, **options):
    with watching_stdin("sh", "-c", _UNTIL_STDIN_CLOSES, "tether", *command, log=log, **options) as process:
        yield process


@contextlib.contextmanager
def watching_stdin(*command, log, **options):
    """Run a program that cleans up and exits when its input closes. Ctrl-C does not reach it, so it always can."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            [str(part) for part in command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
            **options,
        )
    try:
        yield process
    finally:
        process.stdin.close()
        process.wait()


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
