"""One cluster for all these tests, and one long-lived app that most of them take through a stage of its life."""

import contextlib
from itertools import count
from pathlib import Path

import pytest

from tests.cluster.live.wordcount import deploy
from tests.harness.cluster import site
from tests.harness.cluster.installation import installed
from tests.harness.cluster.traffic import Traffic
from tests.harness.optional import leave_out

MEASUREMENTS = pytest.StashKey[list]()


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.timeout(1500))  # the first also pays for the downloads and the images


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    if cause := site.obstacle():
        leave_out("the tests that need a Kubernetes cluster", cause)
    logs = tmp_path_factory.mktemp("cluster")
    with site.open_site(logs) as here, here.network(), installed(here, logs) as cluster:
        yield cluster


class Resident:
    """The long-lived app and its traffic. After a failure the next test gets a new one, and a fair chance."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._numbers = count(1)
        self._running = contextlib.ExitStack()
        self.app = self.traffic = None

    def settle(self):
        if self.app is None:
            name = f"words{next(self._numbers)}"
            self.traffic = self._running.enter_context(Traffic(self._cluster.kafka, f"{name}-in", f"{name}-out"))
            self.app = deploy(self._cluster, name, replicas=2, standbyReplicas=1, upgrade={"soakSeconds": 2})
            self._running.callback(self.app.delete)
        self.traffic.flow()
        self.app.wait_until_settled(replicas=2)

    def evict(self):
        self._running.close()
        self.app = self.traffic = None


@pytest.fixture(scope="package")
def resident(cluster):
    resident = Resident(cluster)
    yield resident
    resident.evict()


@pytest.fixture
def app(resident, request):
    """Two pods with one standby, stable, with traffic flowing."""
    failures = request.session.testsfailed
    try:
        resident.settle()
    except BaseException:
        request.addfinalizer(resident.evict)
        raise
    yield resident.app
    if request.session.testsfailed > failures:
        resident.evict()


@pytest.fixture
def traffic(app, resident):
    return resident.traffic


@pytest.fixture
def measured(request):
    """Reports a timing after the run. No test fails for one, since the machine may be slow."""
    return lambda what, seconds: request.config.stash.setdefault(MEASUREMENTS, []).append(f"{what}: {seconds:.2f} s")


def pytest_terminal_summary(terminalreporter, config):
    if lines := config.stash.get(MEASUREMENTS, []):
        terminalreporter.section("measured on the cluster")
        terminalreporter.line("\n".join(lines))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    cluster = getattr(item, "funcargs", {}).get("cluster")
    if report.failed and report.when != "teardown" and cluster is not None:
        report.sections.extend(cluster.diagnosis())
    return report
