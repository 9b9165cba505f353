"""The processes of one application, in either engine."""

import itertools
import os
import shutil
import signal
import sys
import time
import urllib.request
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.java import java_command
from tailrace.config import write_properties
from tailrace.dev.child import Child
from tailrace.dev.ports import LOOPBACK, free_port
from tailrace.spec import status

HERE = Path(__file__).parent
_HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class RunFailed(Exception):
    pass


def happens(condition: Callable[[], object], timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


def wait_until(condition: Callable[[], object], what: str, timeout: float = 120) -> None:
    if not happens(condition, timeout):
        raise RunFailed(f"waited {timeout:g} s for {what}")


@dataclass(frozen=True)
class Engine:
    name: str
    java: bool = False
    tuned: bool = False
    properties: Mapping[str, str] = field(default_factory=dict)


_TUNING = {
    "session.timeout.ms": "6000",
    "heartbeat.interval.ms": "500",
    "transaction.timeout.ms": "3000",
    "enable.transactional.statestores": "true",
    "probing.rebalance.interval.ms": "60000",
}
ENGINES = {
    engine.name: engine
    for engine in (
        Engine("tailrace", properties={"num.stream.threads": "1"}),
        Engine("java", java=True),
        Engine("java-tuned", java=True, tuned=True, properties=_TUNING),
    )
}


class Instance:
    """One pod's worth of processes, with a disk that outlasts them."""

    def __init__(self, fleet: "Fleet", name: str) -> None:
        self._fleet = fleet
        self._name = name
        self._state = fleet.directory / name
        self._log = fleet.directory / f"{name}.log"
        self._address = f"{LOOPBACK}:{free_port()}"
        self._starts = itertools.count()
        self._child: Child | None = None
        self.run = ""
        """What this start of it calls itself in its results."""
        self.started_at = 0.0

    def start(self) -> None:
        fleet, engine = self._fleet, self._fleet.engine
        self.run = f"{self._name}.{next(self._starts)}"
        properties = {**fleet.properties, **engine.properties, "state.dir": str(self._state)}
        environment = {**os.environ, "RUN": self.run, "INPUT": fleet.input, "OUTPUT": fleet.output}
        if engine.tuned:
            properties["group.instance.id"] = self._name
        if engine.tuned or fleet.leave_group:
            environment["LEAVE_GROUP"] = "1"
        file = fleet.directory / f"{self._name}.properties"
        file.write_text(write_properties(properties))
        if engine.java:
            scratch = f"-Djava.io.tmpdir={fleet.directory}"  # a killed JVM leaves RocksDB's library behind
            command = java_command(HERE / "Counting.java", str(file), jvm_options=[scratch])
        else:
            command = [sys.executable, "-m", "tailrace", "run", "counting", "--config-file", str(file)]
            command += ["--listen", self._address]
        self.started_at = time.monotonic()
        self._child = Child(command, self._log, environment=environment, directory=HERE)

    def is_running(self) -> bool:
        """Fails the run if not, so that a crash is not taken for a long pause."""
        if self._child is None or not self._child.running:
            raise RunFailed(f"{self.run} has exited:\n{self._log.read_text(errors='replace')[-2000:]}")
        return True

    def terminate(self) -> None:
        assert self._child is not None
        self._child.stop(patience=120)

    def kill(self) -> None:
        if self._child is not None:
            self._child.kill()

    def freeze(self) -> None:
        assert self._child is not None
        os.killpg(self._child.pid, signal.SIGSTOP)

    def wipe(self) -> None:
        shutil.rmtree(self._state)

    def is_ready(self) -> bool:
        """What a rolling restart would wait for."""
        self.is_running()
        if self._fleet.engine.java:
            states = [line for line in self._log.read_text().splitlines() if line.startswith(f"{self.run} is ")]
            return bool(states) and states[-1].endswith("RUNNING")
        found = self.status()
        return found is not None and found.ready and found.restoration is None

    def is_leader(self) -> bool:
        found = None if self._fleet.engine.java else self.status()
        return found is not None and any(worker.leader for worker in found.workers)

    def status(self) -> status.PodStatus | None:
        try:
            with _HTTP.open(f"http://{self._address}/status", timeout=5) as response:
                return status.decode(response.read())
        except OSError:
            return None


class Fleet:
    def __init__(self, engine: Engine, bootstrap: str, directory: Path, *, standbys: int, leave_group: bool) -> None:
        self.engine = engine
        self.id = f"failover-{uuid.uuid4().hex[:8]}"
        self.input, self.output = f"input-{self.id}", f"output-{self.id}"
        self.directory = directory / self.id
        self.directory.mkdir()
        self.leave_group = leave_group
        self.properties = {
            "application.id": self.id,
            "bootstrap.servers": bootstrap,
            "processing.guarantee": "exactly_once_v2",
            "num.standby.replicas": str(standbys),
        }
        self.instances: list[Instance] = []

    def add(self) -> Instance:
        instance = Instance(self, f"pod-{len(self.instances)}")
        self.instances.append(instance)
        instance.start()
        return instance

    def is_running(self) -> bool:
        return all(instance.is_running() for instance in self.instances)

    def is_ready(self) -> bool:
        return all(instance.is_ready() for instance in self.instances)

    def close(self) -> None:
        for instance in self.instances:
            instance.kill()
