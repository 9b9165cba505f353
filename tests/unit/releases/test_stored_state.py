"""What each release left on disk and in Kafka opens whole, and carries on to the same results."""

import msgspec
import pytest
from msgspec.structs import replace

import tailrace
from tailrace.testing import TopologyTestDriver
from tailrace.topology import Blueprint, Lock
from tailrace.topology.differences import differences
from tests.unit.releases.keeping import FIXTURES, feed, halves, resume, topology, written

RELEASES = sorted(FIXTURES.glob("state-*"))


def assert_only_the_release_differs(kept, topology):
    """The lock is the kept one, but for what it says of ways of storing that are new since."""
    old, new = msgspec.convert(kept, Lock), Blueprint(topology, "test").lock()
    stores = {name: replace(store, timed=old.stores[name].timed) for name, store in new.stores.items()}
    topics = {name: replace(each, ordered=old.repartitions[name].ordered) for name, each in new.repartitions.items()}
    assert new.placements.keys() == {"test-fresh-repartition", "test-fresh-changelog"}  # their ids are untyped JSON
    new_ways = {"stores": stores, "repartitions": topics, "plan_version": old.plan_version, "placements": {}}
    assert replace(new, **new_ways).fingerprint == old.fingerprint
    assert not any(each.loses_state for each in differences(old, new))


def test_this_release_is_kept():
    assert FIXTURES / f"state-{tailrace.__version__}" in RELEASES


@pytest.mark.parametrize("from_disk", [True, False], ids=["disk", "changelogs"])
@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_an_application_carries_on(release, from_disk):
    with TopologyTestDriver(topology()) as driver:
        kept = resume(driver, release, from_disk=from_disk)
        feed(driver, halves()[1])
        assert written(driver) == kept["second half"]

    assert all(kept["second half"].values())
    assert_only_the_release_differs(kept["lock"], topology())


@pytest.mark.slow
@pytest.mark.parametrize("from_disk", [True, False], ids=["disk", "changelogs"])
def test_an_application_with_no_stated_grace_gains_one_and_reopens_nothing(from_disk):
    with TopologyTestDriver(topology(grace=None)) as driver:
        kept = resume(driver, FIXTURES / "state-0.1.0", from_disk=from_disk)
        feed(driver, [("left", key, 1, 30) for key in "abc"])  # their windows closed under the release
        assert written(driver)["sliding"] == []
        assert driver.dropped["late"] == 9

    with TopologyTestDriver(topology(grace=None)) as driver:
        resume(driver, FIXTURES / "state-0.1.0", from_disk=from_disk)
        feed(driver, halves()[1])
        now = written(driver)
        assert now["tumbling"] == []
        assert (now["sliding"], now["sessions"]) == (kept["second half"]["sliding"], kept["second half"]["sessions"])
        feed(driver, [("left", "a", 1, 10_000 + halves()[1][-1][3])])
        later = written(driver)
        assert later["tumbling"] == kept["second half"]["tumbling"]

    assert_only_the_release_differs(kept["lock"], topology(None))
