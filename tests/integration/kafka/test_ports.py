"""The ports on confluent-kafka keep the contract that those in memory keep."""

import pytest

from tailrace.dev.broker import Broker
from tailrace.kafka.supplier import ConfluentKafka
from tailrace.times import wall_clock_ms
from tests.harness.kafka import HASTY_BROKER_PROPERTIES
from tests.harness.ports_contract import AgeingContract, PortsContract


@pytest.fixture
def connect():
    return ConfluentKafka


class TestOnABroker(PortsContract):
    @pytest.fixture
    def bootstrap(self, kafka):
        return kafka.bootstrap


class TestOnABrokerThatAgesQuickly(AgeingContract):
    @pytest.fixture(scope="class")
    @classmethod
    def bootstrap(cls):
        with Broker(properties=HASTY_BROKER_PROPERTIES) as broker:
            yield broker.bootstrap

    @pytest.fixture
    def age(self):
        return lambda: None  # the broker's own timers do it

    @pytest.fixture
    def now_ms(self):
        return wall_clock_ms()
