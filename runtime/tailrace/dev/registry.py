"""A real schema registry on loopback: Apicurio Registry, in memory, through its Confluent-compatible API."""

import http.client
import tarfile
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Self

from tailrace.dev import jvm
from tailrace.dev.cache import cached
from tailrace.dev.child import Child
from tailrace.dev.ports import LOOPBACK, free_port

VERSION = "2.3.1.Final"
_API = "/apis/ccompat/v6"
_START_TIMEOUT = 120


class SchemaRegistry:
    """A context manager. Its schemas go when it stops."""

    def __init__(self) -> None:
        self.port = free_port()
        self.url = f"http://{LOOPBACK}:{self.port}{_API}"

    def __enter__(self) -> Self:
        runner = cached(f"apicurio-{VERSION}", _unpack) / f"apicurio-registry-app-{VERSION}-runner.jar"
        self._directory = tempfile.TemporaryDirectory(prefix="tailrace-registry-")
        settings = {
            "java.io.tmpdir": self._directory.name,
            "quarkus.http.host": LOOPBACK,
            "quarkus.http.port": self.port,
        }
        options = [*jvm.QUICK_START, *(f"-D{name}={value}" for name, value in settings.items())]
        self._child = Child([str(jvm.java()), *options, "-jar", str(runner)], Path(self._directory.name) / "log")
        try:
            self._wait_until_serving()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._child.kill()
        self._directory.cleanup()

    def _wait_until_serving(self) -> None:
        deadline = time.monotonic() + _START_TIMEOUT
        while not self._answers():
            if not self._child.running or time.monotonic() > deadline:
                raise jvm.ToolError("\n".join(["The local schema registry did not start:", *self._child.last_lines()]))
            time.sleep(0.05)

    def _answers(self) -> bool:
        """It listens at once, and sets its database up on the first request."""
        with closing(http.client.HTTPConnection(LOOPBACK, self.port, timeout=_START_TIMEOUT)) as connection:
            try:
                connection.request("GET", f"{_API}/subjects")
                return connection.getresponse().status == http.client.OK
            except OSError:
                return False


def _unpack(into: Path) -> None:
    archive = jvm.fetch_file(f"io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all", into)
    with tarfile.open(archive) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)  # new in Python 3.11.4
        files.extractall(into)
    archive.unlink()
