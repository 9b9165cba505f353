"""What each release left on disk and in Kafka opens whole, and carries on to the same results."""

import msgspec
import pytest

import tailrace
from tailrace.testing import TopologyTestDriver
from tailrace.topology import Blueprint, Lock
from tests.unit.releases.keeping import FIXTURES, feed, halves, resume, topology, written

RELEASES = sorted(FIXTURES.glob("state-*"))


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
    assert msgspec.convert(kept["lock"], Lock).fingerprint == Blueprint(topology(), "test").lock().fingerprint
