"""A child process that cannot outlive this one."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path


class Child:
    """Runs a command in a session of its own, so that Ctrl-C reaches only us and we choose the order of stopping.

    A watchdog blocks on a pipe from this process. However this process ends, even by SIGKILL, the pipe closes and the
    watchdog kills the child's process group.
    """

    def __init__(
        self,
        command: Sequence[str],
        log: Path | None,
        *,
        environment: Mapping[str, str] | None = None,
        directory: Path | None = None,
    ) -> None:
        """The child's output is added to `log`, or without one goes where ours does."""
        self.log = log
        with nullcontext() if log is None else log.open("ab") as output:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                cwd=directory,
                start_new_session=True,
            )
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", 'read _; kill -s KILL -- "-$0"', str(self.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def running(self) -> bool:
        if self._process.poll() is None:
            return True
        self.kill()  # the watchdog must not keep an id that the kernel may reuse
        return False

    def stop(self, patience: float = 30) -> None:
        """Ask the child to end, and kill it if it has not after `patience` seconds."""
        self._process.terminate()
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(patience)
        finally:
            self.kill()

    def kill(self) -> None:
        if self._watchdog.returncode is not None:
            return
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._watchdog.kill()
        self._watchdog.communicate()
        self._process.wait()

    def last_lines(self, count: int = 15) -> list[str]:
        if self.log is None:
            return []
        with self.log.open("rb") as log:
            log.seek(max(0, self.log.stat().st_size - 32_768))
            return log.read().decode(errors="replace").splitlines()[-count:]
