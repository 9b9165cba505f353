"""Real `tailrace run` processes: start them, read their status, and stop, kill or freeze them.

def test_it(kafka, app):                     # from tests.harness.workers import app
    pod = app(SOURCE, {"num.standby.replicas": 1}, INPUT=topic).start()
    pod.wait_until_running()
    pod.kill(); pod.wipe(); pod.start()
"""

import os
import shutil
import signal
import sys
import textwrap
import urllib.request

import psutil
import pytest

from tailrace.config import write_properties
from tailrace.dev.child import Child
from tailrace.dev.ports import free_port
from tailrace.spec import status
from tests.harness.kafka import unique
from tests.harness.waiting import wait_until

_HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Pod:
    """One `tailrace run`, with a port and a disk that outlast its restarts."""

    def __init__(self, app, name, properties):
        self.app = app
        self.name = name
        self.properties = dict(properties)
        self.environment = {}
        self.python = sys.executable
        """Another has another release of Tailrace."""
        self.state_dir = app.directory / name
        self.address = f"127.0.0.1:{free_port()}"
        self._log = app.directory / f"{name}.log"
        self._child = None

    def start(self):
        assert not self.running, f"{self.name} is already running"
        properties = self.app.properties | self.properties
        file = self.app.directory / f"{self.name}.properties"
        file.write_text(write_properties({key: str(value) for key, value in properties.items()}))
        flags = ["--config-file", str(file), "--state-dir", str(self.state_dir), "--listen", self.address]
        environment = {key: value for key, value in os.environ.items() if not key.startswith("TAILRACE_")}
        environment |= {"PYTHONPATH": os.pathsep.join(map(str, self.app.search_path)), "TAILRACE_POD": self.name}
        self._child = Child(
            [self.python, "-m", "tailrace", "run", self.app.module, *flags],
            self._log,
            environment=environment | self.app.environment | self.environment,
        )
        return self

    @property
    def running(self):
        return self._child is not None and self._child.running

    @property
    def log(self):
        return self._log.read_text(errors="replace") if self._log.exists() else ""

    def processes(self):
        """The supervisor, then its workers."""
        supervisor = psutil.Process(self._child.pid)
        return [supervisor, *supervisor.children(recursive=True)]

    def terminate(self):
        """Send SIGTERM, and do not wait."""
        os.kill(self._child.pid, signal.SIGTERM)

    def stop(self):
        self.terminate()
        wait_until(lambda: not self.running, f"{self.name} to exit")

    def kill(self):
        if not self.running:
            return
        processes = self.processes()
        self._child.kill()
        wait_until(lambda: not any(map(_alive, processes)), f"the processes of {self.name} to end")

    def freeze(self):
        for process in self.processes():
            process.suspend()

    def thaw(self):
        for process in self.processes():
            process.resume()

    def wipe(self):
        assert not self.running
        shutil.rmtree(self.state_dir)

    def get(self, path):
        with _HTTP.open(f"http://{self.address}{path}", timeout=10) as response:
            return response.read()

    def status(self):
        return status.decode(self.get("/status"))

    def wait_for(self, condition, what=None, **options):
        """Wait until `condition(status)` is true, and return what it gave."""
        __tracebackhide__ = True
        last = None

        def check():
            nonlocal last
            if not self.running:
                pytest.fail(f"{self.name} has exited:\n{self.log[-4000:]}")
            last = self.status()
            return condition(last)

        try:
            return wait_until(check, what or "a status", ignoring=(OSError,), **options)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.name} says: {last}") from None

    def wait_until_running(self, tasks=None):
        """Wait until it is ready with that many active tasks, or with at least one."""
        __tracebackhide__ = True

        def running(status):
            states = [task.state for task in status.active_tasks]
            return status.ready and set(states) <= {"running"} and (states if tasks is None else len(states) == tasks)

        self.wait_for(running, f"{self.name} to run {'its' if tasks is None else tasks} tasks")
        return self

    def wait_for_problem(self, reason, containing=""):
        __tracebackhide__ = True
        return self.wait_for(
            lambda status: next((p for p in status.problems if p.reason == reason and containing in p.message), None),
            f"a {reason} problem containing {containing!r}",
        )


class App:
    """A topology, given as source text or as `MODULE[:ATTR]`, and the pods that run it.

    Keyword arguments become environment variables, from which a topology can take its topics' names.
    """

    def __init__(self, bootstrap, directory, topology, properties=None, *, search_path=(), **environment):
        self.id = (properties or {}).get("application.id", unique("app"))
        self.directory = directory
        self.search_path = [directory, *search_path]
        self.properties = {"application.id": self.id, "bootstrap.servers": bootstrap, "num.stream.threads": 1}
        self.properties |= properties or {}
        self.environment = {name: str(value) for name, value in environment.items()}
        self.pods = []
        directory.mkdir(parents=True, exist_ok=True)
        self.module = "topology" if "\n" in topology else topology
        if "\n" in topology:
            (directory / "topology.py").write_text(textwrap.dedent(topology))

    def pod(self, properties=None):
        """A new pod that has not been started."""
        self.pods.append(Pod(self, f"pod-{len(self.pods)}", properties or {}))
        return self.pods[-1]

    def start(self, properties=None):
        return self.pod(properties).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pod in self.pods:
            pod.kill()
            print(f"----- {self.id} {pod.name}\n{pod.log[-8000:]}")  # pytest shows it if the test fails


@pytest.fixture
def app(kafka, tmp_path):
    """Makes Apps on the suite's broker, and kills their pods when the test ends."""
    made = []

    def make(topology, properties=None, **options):
        made.append(App(kafka.bootstrap, tmp_path / f"app-{len(made)}", topology, properties, **options))
        return made[-1]

    yield make
    for each in made:
        each.__exit__()


def _alive(process):
    try:
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.NoSuchProcess:
        return False
