"""The `tailrace` command, run as a user would: in a process of its own."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.harness.waiting import wait_until

ROOT = Path(__file__).parents[2]
TAILRACE = (sys.executable, "-m", "tailrace")


def environment(**changes):
    """With the least helpful encoding that a user may have."""
    inherited = {name: value for name, value in os.environ.items() if name not in ("TAILRACE_URL", "FORCE_COLOR")}
    return {**inherited, "COLUMNS": "120", "PYTHONIOENCODING": "ascii", **changes}


def tailrace(*arguments, cwd, stdin="", status=0, command=TAILRACE):
    """Runs to the end, and checks the exit status and that no traceback of ours shows."""
    __tracebackhide__ = True
    result = subprocess.run(
        [*command, *map(str, arguments)],
        cwd=cwd,
        input=stdin,
        env=environment(),
        capture_output=True,
        encoding="utf-8",
        timeout=240,
        check=False,
    )
    assert result.returncode == status, result.stdout + result.stderr
    assert "/tailrace/cli/" not in result.stderr, result.stderr
    return result


@contextmanager
def in_background(*arguments, cwd, log):
    """Yields the process. Its standard output and error both go to `log`."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            [*TAILRACE, *map(str, arguments)],
            cwd=cwd,
            env=environment(),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(60)
        finally:
            process.kill()
            print(log.read_text("utf-8", "replace"))  # pytest shows it if the test fails


def wait_for_all_to_end(processes):
    def alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    wait_until(lambda: not any(map(alive, processes)), f"the end of {processes}")
