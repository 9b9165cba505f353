import os
import sys
from pathlib import Path
from typing import Self

from tailrace.cli.apps import App
from tailrace.cli.local.setting import Setting
from tailrace.cli.output.terminal import err, printable
from tailrace.config import Config, write_properties
from tailrace.dev.child import Child
from tailrace.dev.ports import LOOPBACK
from tailrace.server.client import Client, Unreachable
from tailrace.spec.status import PodStatus


class RunningApp:
    """The app as it runs in a pod: under `tailrace run`, with a properties file. A context manager."""

    def __init__(self, setting: Setting, app: App, config: Config, *, log_level: str) -> None:
        properties, log = Path(setting.scratch) / "app.properties", Path(setting.scratch) / "app.log"
        properties.write_text(write_properties(config.properties), "utf-8")
        log.write_bytes(b"")
        self._log = log.open("rb")
        self._unfinished_line = b""
        self._client = Client(setting.url, timeout=5)
        arguments = ["run", app.module, "--config-file", str(properties), "--listen", f"{LOOPBACK}:{setting.port}"]
        environment = {"TAILRACE_LOG_LEVEL": log_level, **os.environ, "PYTHONUNBUFFERED": "1"}
        self._child = Child(
            [sys.executable, "-P", "-m", "tailrace", *arguments], log, environment=environment, directory=app.directory
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.relay_log()
        self._child.stop(patience=5)
        self._log.close()

    @property
    def running(self) -> bool:
        return self._child.running

    def status(self) -> PodStatus | None:
        try:
            return self._client.status()
        except Unreachable:
            return None

    def relay_log(self) -> None:
        """Show what the app has logged or printed since the last call."""
        *lines, self._unfinished_line = (self._unfinished_line + self._log.read()).split(b"\n")
        if lines:
            err.print("\n".join(printable(line.decode(errors="replace").expandtabs()) for line in lines))
