"""The ports in memory keep the contract that a real broker keeps."""

from functools import partial

import pytest

from tailrace.testing.memory import MemoryCluster, MemoryKafka, SimulatedClock
from tests.harness.ports_contract import AgeingContract, PortsContract


@pytest.fixture
def now_ms():
    return 1_800_000_000_000


@pytest.fixture
def cluster(now_ms):
    return MemoryCluster(SimulatedClock(now_ms))


@pytest.fixture
def connect(cluster):
    return partial(MemoryKafka, cluster)


@pytest.fixture
def bootstrap():
    return "127.0.0.1:1"


@pytest.fixture
def age(cluster):
    def let_a_second_pass():
        cluster.clock.advance(1000)
        cluster.apply_retention()
        cluster.compact()

    return let_a_second_pass


class TestInMemory(PortsContract, AgeingContract):
    pass
