import pytest

from tailrace import Application
from tests.harness.workers import app  # noqa: F401
from tests.integration.worker.counting import Counting


@pytest.fixture
def instances(kafka, tmp_path):
    """Makes Applications in this process that share one id, and closes them when the test ends."""
    made = []

    def make(topology, properties=None, *, disk="disk", start=True):
        own = {"application.id": make.id, "bootstrap.servers": kafka.bootstrap, "state.dir": tmp_path / disk}
        made.append(Application(topology, own | {"tailrace.drain.timeout.ms": 5000} | (properties or {})))
        return made[-1].start() if start else made[-1]

    make.id = kafka.unique("app")
    yield make
    for each in made:
        each.close(0)
    assert all(each.close(60) for each in made)


@pytest.fixture
def job(kafka, instances):
    return Counting(kafka, instances)
