import os

import pytest
from hypothesis import settings

# Every property test is seeded, so that it gives one answer everywhere.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.register_profile("quick", settings.get_profile("seeded"), max_examples=20)
settings.load_profile("seeded")

pytest.register_assert_rewrite("tests.harness")

# Where it finds these, pytest explains a failed `==` with a full diff, which takes minutes on a few thousand entries.
# A condition that is being waited for fails many times, so they must not reach it.
os.environ.pop("BUILD_NUMBER", None)
if os.environ.pop("CI", "").lower() in ("true", "1"):
    os.environ["TAILRACE_TEST_REQUIRE_ALL"] = "true"

from tests.harness.kafka import Kafka  # noqa: E402
from tests.harness.suite_broker import SuiteBroker, ask_for_bootstrap  # noqa: E402

BROKER_PORT = pytest.StashKey[int]()


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: needs nothing outside, but takes too long for `make quick`")
    if "suite_broker_port" in getattr(config, "workerinput", {}):
        config.stash[BROKER_PORT] = config.workerinput["suite_broker_port"]
    else:
        broker = SuiteBroker()
        config.add_cleanup(broker.close)
        config.stash[BROKER_PORT] = broker.port


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["suite_broker_port"] = node.config.stash[BROKER_PORT]


@pytest.fixture(scope="session")
def kafka(pytestconfig):
    """The broker that all tests share, or the one named in TAILRACE_TEST_BOOTSTRAP. Use `kafka.unique()` names."""
    return Kafka(os.environ.get("TAILRACE_TEST_BOOTSTRAP") or ask_for_bootstrap(pytestconfig.stash[BROKER_PORT]))
